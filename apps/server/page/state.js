// What the events of a run add up to: the library's StreamState, in JavaScript.
// tests/meeting/state_cases.json holds both to the same answers.

// Of speakers, names and merges. Whoever has been silent longest goes first, and a current or named speaker last.
const MOST_KEPT = 512;
const NO_TALK_S = 0.005; // whoever a revision leaves with less has not talked

export class StreamState {
  at = 0; // the time up to which the stream is decided
  turns = new Map(); // when each open turn began, by speaker
  floor = null;
  names = new Map();
  provisional = null;
  ended = false;
  #talked = new Map(); // without the open turns
  #merged = new Map();
  #active = new Map(); // when each speaker last talked or was named
  #seq = 0; // of the last change

  get speaking() {
    return this.ended ? [] : [...this.turns.keys()];
  }

  get talkTime() {
    const talked = new Map(this.#talked);
    for (const [id, start] of this.turns) talked.set(id, (talked.get(id) ?? 0) + this.at - start);
    return talked;
  }

  resolve(id) {
    return this.#merged.has(id) ? this.resolve(this.#merged.get(id)) : id;
  }

  add(event) {
    const { type, seq } = event;
    const id = this.resolve(event.speaker);
    const isNew = seq > this.#seq || (seq === 0 && this.#seq === 0);
    if (type === "frames") {
      if (event.final) this.at = Math.max(this.at, event.end);
      if (event.end >= (this.provisional?.end ?? 0)) this.provisional = event.final || this.ended ? null : event;
      return;
    } else if (type === "turn_started" && isNew) {
      this.turns.set(id, event.start);
      this.at = Math.max(this.at, event.start);
    } else if (type === "turn_ended" && isNew) {
      this.#addTalk(id, event.end - (take(this.turns, id) ?? event.start));
      this.at = Math.max(this.at, event.end);
      this.#noteActivity(id, event.end);
    } else if (type === "floor_changed" && isNew) {
      this.floor = id;
    } else if (type === "speaker_named" && isNew) {
      this.names.set(id, event.name);
      this.#noteActivity(id, this.at);
    } else if (type === "speaker_unnamed" && isNew) {
      this.names.delete(id);
    } else if (type === "speaker_merged" && id !== this.resolve(event.into)) {
      this.#merge(id, this.resolve(event.into));
    } else if (type === "revised" && isNew) {
      this.#revise(event);
    } else if (type === "state" && seq >= this.#seq) {
      const speaking = event.speaking.map((each) => this.resolve(each));
      this.turns = new Map(speaking.map((each) => [each, this.turns.get(each) ?? event.at]));
      [this.floor, this.names, this.#talked] = [event.floor, new Map(Object.entries(event.names)), new Map()];
      this.#takeTotals(event.at, event.talk_time, event.ended);
    } else if (type === "stream_ended") {
      this.#takeTotals(event.duration, event.talk_time, true);
    } else {
      return;
    }
    this.#seq = Math.max(this.#seq, seq);
    for (const table of [this.turns, this.names, this.#talked, this.#merged, this.#active]) this.#trim(table);
  }

  #noteActivity(id, at) {
    this.#active.set(id, Math.max(at, this.#active.get(id) ?? at));
  }

  #trim(table) {
    if (table.size <= MOST_KEPT) return;
    const kind = (id) => (this.turns.has(id) || id === this.floor ? 2 : 0) + this.names.has(id);
    const byRank = (a, b) => kind(a) - kind(b) || (this.#active.get(a) ?? 0) - (this.#active.get(b) ?? 0);
    for (const id of [...table.keys()].sort(byRank).slice(0, -MOST_KEPT)) table.delete(id);
  }

  // No turns are kept here, so without talk_change only a revision of the whole stream can be counted.
  #revise({ start, end, turns, talk_change }) {
    this.at = Math.max(this.at, end);
    let changes = Object.entries(talk_change ?? {});
    if (!talk_change && start <= 0 && end >= this.at) {
      changes = [...this.talkTime].map(([id, total]) => [id, -total]);
      changes.push(...turns.map((turn) => [turn.speaker, turn.end - turn.start]));
    }
    for (const [id, change] of changes) this.#addTalk(this.resolve(id), change);
    for (const turn of turns) this.#noteActivity(this.resolve(turn.speaker), turn.end);
    this.#talked = new Map([...this.#talked].filter(([, total]) => Math.abs(total) >= NO_TALK_S));
  }

  #addTalk(id, seconds) {
    this.#talked.set(id, (this.#talked.get(id) ?? 0) + seconds);
  }

  #takeTotals(at, talkTime, ended) {
    this.at = Math.max(this.at, at);
    for (const [id, total] of Object.entries(talkTime)) this.#talked.set(id, total - (at - (this.turns.get(id) ?? at)));
    if (ended) [this.ended, this.provisional] = [true, null];
  }

  #merge(id, into) {
    this.#merged.set(id, into);
    this.#noteActivity(into, take(this.#active, id) ?? 0);
    const [talked, start, name] = [this.#talked, this.turns, this.names].map((table) => take(table, id));
    if (talked !== undefined) this.#addTalk(into, talked);
    if (start !== undefined) this.turns.set(into, Math.min(start, this.turns.get(into) ?? start));
    if (name !== undefined && !this.names.has(into)) this.names.set(into, name);
    if (this.floor === id) this.floor = into;
  }
}

function take(map, key) {
  const value = map.get(key);
  map.delete(key);
  return value;
}
