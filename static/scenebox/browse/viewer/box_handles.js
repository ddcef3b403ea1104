// Lets the corners of the chosen box be dragged. That only fills in its form, which the user then saves.

const NAMES = ["x", "y", "width", "height"];
const rounded = (number) => Math.round(number * 10) / 10;

export function editBox(shape, form, lifetime) {
  const [overlay, outline] = [shape.ownerSVGElement, shape.querySelector(".edge")];
  const asSaved = outline.getAttribute("d");
  const handles = [0, 1, 2, 3].map(() => document.createElementNS(overlay.namespaceURI, "circle"));

  function corners() {
    const [x, y, width, height] = NAMES.map((name) => Number(form.elements[name].value) || 0);
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
  }

  function draw() {
    outline.setAttribute("d", `M${corners().join(" ")}Z`);
    corners().forEach(([x, y], place) => {
      handles[place].setAttribute("cx", x);
      handles[place].setAttribute("cy", y);
    });
  }

  function drag([fixedX, fixedY], { clientX, clientY }) {
    const { width, height } = overlay.viewBox.baseVal;
    const point = new DOMPoint(clientX, clientY).matrixTransform(overlay.getScreenCTM().inverse());
    const [x, y] = [Math.max(0, Math.min(point.x, width)), Math.max(0, Math.min(point.y, height))];
    const box = [Math.min(x, fixedX), Math.min(y, fixedY), Math.abs(x - fixedX), Math.abs(y - fixedY)];
    NAMES.forEach((name, place) => (form.elements[name].value = rounded(box[place])));
    draw();
  }

  handles.forEach((handle, place) => {
    handle.classList.add("handle");
    handle.addEventListener("pointerdown", (event) => {
      const opposite = corners()[(place + 2) % 4];
      event.stopPropagation();
      handle.setPointerCapture(event.pointerId);
      handle.onpointermove = (move) => drag(opposite, move);
      handle.onlostpointercapture = () => (handle.onpointermove = null);
    });
  });
  form.addEventListener("input", draw);
  lifetime.addEventListener("abort", () => {
    outline.setAttribute("d", asSaved);
    for (const handle of handles) handle.remove();
  });
  overlay.append(...handles);
  draw();
}
