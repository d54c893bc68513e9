// The rows of a table of results, from its columns and the names of its cells.
function resultsOf(table) {
  return DATA[table.listing].map(([id, study, at, variant, paged], i) => {
    const result = { id, study, at, variant, paged, build: table.builds[table.build[i]], against: table.builds[table.against[i]] };
    for (const key of ["seconds", "change", "low", "high", "speedup"]) result[key] = table[key][i];
    for (const key of ["word", "status", "latency", "outputs", "speed"]) result[key] = wordAt(table[key], i);
    for (const key of ["interpreted", "advisory", "compared", "bit_equal", "old"]) result[key] = flagAt(table[key] ?? "", i);
    return result;
  });
}

const nameOf = ({ study, variant, at }) => `${variant ? `${study}/${variant}` : study} ${at}`.trim();
const cellLink = (result) => [el(result.paged ? "a" : "span", { href: result.paged && `${UP}cells/${result.id}.html` }, nameOf(result)), result.advisory && [" ", tag("advisory")]];
