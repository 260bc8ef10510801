// Formats numbers and lists as text.

const ID_COLLATOR = new Intl.Collator("en", { numeric: true });

/** Returns `count` and `noun`, with an "s" unless `count` is 1. */
export function formatCount(count, noun) {
  const suffix = count === 1 ? "" : "s";
  return `${count.toLocaleString("en")} ${noun}${suffix}`;
}

/** Returns `byteCount` in MiB or GiB. */
export function formatBytes(byteCount) {
  const mebibytes = byteCount / 2 ** 20;
  return mebibytes < 1000 ? `${Math.round(mebibytes)} MiB` : `${(mebibytes / 1024).toFixed(1)} GiB`;
}

/** Returns `dollars` as an amount, with more digits below a dollar. */
export function formatCost(dollars) {
  return `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
}

/** Joins at most `maxCount` of `names`, and says how many of `totalCount` are left out. */
export function formatList(names, maxCount, totalCount = names.length) {
  const shownNames = names.slice(0, maxCount);
  const omittedCount = totalCount - shownNames.length;
  return shownNames.join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

/** Returns an object with the number of `items` for each result of `getKey`. */
export function countBy(items, getKey) {
  return Object.fromEntries([...Map.groupBy(items, getKey)].map(([key, group]) => [key, group.length]));
}

/** Joins the truthy `details` with a middle dot. */
export function joinDetails(details) {
  return details.filter(Boolean).join("  ·  ");
}

/** Compares agent ids for sorting, with digits in numeric order. */
export function compareIds(first, second) {
  return ID_COLLATOR.compare(first, second);
}

/** Quotes `text` for a POSIX shell if necessary. */
export function quoteArgument(text) {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}
