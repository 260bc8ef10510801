from msgspec import structs

from yak.wire.models.work_requests import WorkRequest


def test_remaining_options_exclude_rejected_option_in_any_letter_case():
    required = {field.name: "" for field in structs.fields(WorkRequest) if field.required}
    request = WorkRequest(**required, options=["Rename", "Alias"], ruled_out=["rename"])
    assert request.remaining_options == ["Alias"]
