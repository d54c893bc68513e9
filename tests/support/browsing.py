"""What a reader does on a page, and what a canvas shows."""

import shlex

from tests.support.site import BROWSER, texts

# Solid pixels of the first and the second machine's colour. Axes, bands and grid have none.
LINE_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [[31, 102, 193], [194, 97, 10]].map((rgb) => {
    let found = 0;
    for (let i = 0; i < data.length; i += 4) {
      found += data[i + 3] > 150 && rgb.every((c, k) => Math.abs(data[i + k] - c) < 9);
    }
    return found;
  });
}"""


AXIS_FONTS = """{
  const fillText = CanvasRenderingContext2D.prototype.fillText;
  window.labels = new Set();
  CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
    if (/\\d/.test(text)) labels.add(parseFloat(this.font));
    fillText.call(this, text, ...rest);
  };
}"""


def download(page, kind):
    if BROWSER != "chromium":  # its driver reports no download, so the file is read as the page hands it over
        page.evaluate("() => { URL.createObjectURL = (blob) => ((window.saved = blob), 'blob:') }")
        page.evaluate("() => { HTMLAnchorElement.prototype.click = () => {} }")
        page.click(f"[data-download={kind}]")
        return page.evaluate("saved.text()").encode()
    with page.expect_download() as started:
        page.click(f"[data-download={kind}]")
    return started.value.path().read_bytes()


def search(page, words, section):
    page.fill("[name=q]", words)
    page.wait_for_selector(f"[data-found='{section}'] tbody tr")
    assert page.is_hidden("#nothing")
    return texts(page, f"[data-found='{section}'] tbody tr")


def copied(page, action):
    """Presses a command's button, and pastes into a field what that copied."""
    button = action.get_by_role("button")
    button.click()
    action.get_by_text("Copied").wait_for()
    page.evaluate("document.body.append(Object.assign(document.createElement('input'), { id: 'pasted' }))")
    page.press("#pasted", "ControlOrMeta+v")
    return shlex.split(page.input_value("#pasted"))[1:]


def swipe(page, places):
    if BROWSER != "chromium":  # only its protocol can move a finger; elsewhere the page is sent the events
        kinds = ["pointerdown", *["pointermove"] * (len(places) - 2), "pointerup"]
        for kind, (x, y) in zip(kinds, places, strict=True):
            finger = {"pointerType": "touch", "isPrimary": True, "clientX": x, "clientY": y}
            page.locator(".u-over").first.dispatch_event(kind, finger)
        return
    session = page.context.new_cdp_session(page)
    for i, (x, y) in enumerate(places):
        finger = {"type": "touchMove" if i else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", finger)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
