// The stretch of time that the timeline shows, and the controls and gestures that zoom and scroll it.

import { clock, element, setHidden } from "./dom.js";

const RECENT_S = 40; // A running meeting shows at least so much, unless the user zooms in.
const LEAST_SPAN_S = 2;
const DRAG_PX = 5;

export class Viewport {
  view = { from: 0, spanS: RECENT_S };
  #spanS = Infinity;
  #from = Infinity; // This is infinite while the view keeps up with the present.
  #lengthS = RECENT_S;
  #playhead = null;

  // `onClick` gets a canvas, the time that was clicked on it, and by how many seconds a click may miss.
  constructor({ onChange, onClick }) {
    this.onChange = onChange;
    element("zoom-in").onclick = () => this.#zoom(1 / 2);
    element("zoom-out").onclick = () => this.#zoom(2);
    element("whole").onclick = () => this.#zoom(Infinity);
    element("scroll").oninput = ({ target }) => this.#scrollTo(target.valueAsNumber);
    element("timeline").addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    element("timeline").onpointerdown = (event) => this.#press(event, onClick);
  }

  reset({ recentOnly }) {
    [this.#spanS, this.#from, this.#playhead] = [recentOnly ? RECENT_S : Infinity, Infinity, null];
  }

  showWhole() {
    this.#spanS = Infinity;
  }

  // Scrolls to a time that is out of sight.
  reveal(time) {
    const { from, spanS } = this.view;
    if (time < from || time > from + spanS) this.#from = Math.max(0, time - spanS / 10);
  }

  // Gives the view. It follows a moving `playhead`, unless the user has scrolled away from that.
  update(durationS, live, playhead) {
    const wasInSight = this.#playhead >= this.view.from && this.#playhead <= this.view.from + this.view.spanS;
    if (playhead !== null && playhead !== this.#playhead && wasInSight) this.reveal(playhead);
    this.#playhead = playhead;
    this.#lengthS = live || !durationS ? Math.max(RECENT_S, durationS) : durationS;
    const spanS = Math.min(this.#spanS, this.#lengthS);
    const latest = (live ? Math.max(spanS, durationS) : this.#lengthS) - spanS;
    this.view = { from: Math.min(this.#from, latest), spanS, latest };
    Object.assign(element("scroll"), { max: latest, value: this.view.from, ariaValueText: clock(this.view.from) });
    setHidden(element("scroll"), !latest);
    return this.view;
  }

  // The time under the pointer stays in its place. Without a pointer, the playhead does, or else the present.
  #zoom(factor, share = null) {
    const { from, spanS } = this.view;
    const playheadShare = (this.#playhead - from) / spanS;
    if (this.#playhead && playheadShare >= 0 && playheadShare <= 1) share ??= playheadShare;
    const zoomedS = Math.max(LEAST_SPAN_S, spanS * factor);
    this.#spanS = zoomedS < this.#lengthS ? zoomedS : Infinity;
    if (this.#spanS === Infinity) this.#from = Infinity;
    else if (share !== null || this.#from < Infinity) this.#from = Math.max(0, from + (share ?? 0.5) * (spanS - zoomedS));
    this.onChange();
  }

  #scrollTo(from) {
    this.#from = from < this.view.latest - 0.01 ? Math.max(0, from) : Infinity;
    this.onChange();
  }

  // A pinch on a touchpad arrives as a wheel event with the control key.
  #wheel(event) {
    const { target, ctrlKey, shiftKey, deltaX, deltaY, offsetX } = event;
    const isSideways = shiftKey || Math.abs(deltaX) > Math.abs(deltaY);
    if (!target.matches("canvas") || !(ctrlKey || isSideways)) return;
    event.preventDefault();
    if (ctrlKey) this.#zoom(Math.exp(deltaY / 200), offsetX / target.clientWidth);
    else this.#scrollTo(this.view.from + ((deltaX || deltaY) / target.clientWidth) * this.view.spanS);
  }

  // A press on a canvas becomes a drag if it moves, and a click if it does not.
  #press({ target: canvas, pointerId, offsetX: pressedX, button }, onClick) {
    if (!canvas.matches("canvas") || button) return;
    const { from, spanS } = this.view;
    const pixelS = spanS / canvas.clientWidth;
    let isDrag = false;
    canvas.setPointerCapture(pointerId);
    canvas.onpointermove = ({ offsetX }) => {
      isDrag ||= Math.abs(offsetX - pressedX) > DRAG_PX;
      if (isDrag) this.#scrollTo(from - (offsetX - pressedX) * pixelS);
    };
    canvas.onpointerup = () => isDrag || onClick(canvas, from + pressedX * pixelS, DRAG_PX * pixelS);
    canvas.onlostpointercapture = () => (canvas.onpointermove = canvas.onpointerup = null);
  }
}
