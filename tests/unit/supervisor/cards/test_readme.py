from yak.supervisor.cards.readme import summarize_readme


def test_summarize_readme_skips_prefix_and_labeled_url():
    text = "# README: Kettle\n\nBackground: https://example.org/why-we-boil\n\nBoils water quickly.\n"
    assert summarize_readme(text, is_restructured_text=False) == ("Kettle", "Boils water quickly.")


def test_summarize_readme_uses_minor_heading_only_in_banner():
    heading = "<h3>A library that boils water for tea.</h3>"
    later_section = "\n\n## Compatibility\n\nWorks with mugs.\n"
    assert summarize_readme(f"# Kettle\n\n<div>{heading}</div>{later_section}", is_restructured_text=False)[
        1
    ].startswith("A library")
    assert (
        summarize_readme(f"# Kettle\n\n{heading}{later_section}", is_restructured_text=False)[1] == "Works with mugs."
    )


def test_summarize_readme_prefers_self_description_to_blockquote():
    def get_description(following_text):
        return summarize_readme(f"# Kettle\n\n> Tea for two.\n\n{following_text}\n", is_restructured_text=False)[1]

    assert get_description("This project boils water.") == "This project boils water."
    assert get_description("Plug it in.") == get_description("## Licence\n\nThis project is free.") == "Tea for two."


def test_summarize_readme_uses_abstract_field():
    text = "Kettle\n======\n\n:Author: The kettle team\n:Abstract: Boils water.\n\nStart\n-----\n\nPlug it in.\n"
    assert summarize_readme(text, is_restructured_text=True) == ("Kettle", "Boils water.")


def test_summarize_readme_skips_boilerplate_sections():
    text = "# Kettle\n\n## Requirements\n\nA socket.\n\n### Abroad\n\nAn adapter.\n\n## FAQ on tea\n\nAdd milk.\n"
    assert summarize_readme(text, is_restructured_text=False) == ("Kettle", "")
    assert summarize_readme(f"{text}\n## Purpose\n\nBoils water.\n", is_restructured_text=False)[1] == "Boils water."
