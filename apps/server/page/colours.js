// Each speaker's colour, which is the same on the page and for an audience.

const COLOURS = "#5eb1ff #ffb454 #5fd7a7 #f58bb6 #b49cff #e5dc6b #5ad4e6 #ff8a73 #a8d977 #d9a6e8".split(" ");

// The colour goes by the number in an id, if it has one. Speakers whom an edit made (N1, N2) count from the other end.
export function colourOf(id) {
  const number = Number(id.match(/\d{1,9}$/)?.[0] ?? [...id].reduce((sum, letter) => sum + letter.codePointAt(0), 0));
  return COLOURS.at((/^N\d/.test(id) ? -number : number - 1) % COLOURS.length);
}
