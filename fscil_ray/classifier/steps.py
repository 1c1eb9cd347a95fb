"""How a file becomes a model's input, in words for those who use an exported model."""

from fscil_ray.config.schema import Reading, Resize

RESIZE_RULES = {  # the filter is Pillow's BILINEAR
    "pad": "Resize bilinearly, with antialiasing, until the longer side is `size`. Centre the "
    "result on a square of the median colour of its border.",
    "stretch": "Resize bilinearly, with antialiasing, to `size` x `size`.",
    "crop": "Take the central square of 87.5% of the shorter side, and resize it bilinearly, with "
    "antialiasing, to `size`.",
    "trim": "Take the central 84/92 of the width and of the height, and resize that bilinearly, "
    "with antialiasing, to `size` x `size`.",
}
LEVELS = (
    "Its darkest level is the lower of its 1st percentile and the lowest median of its 3 x 3 "
    "blocks, and its brightest the higher of its 99th percentile and their highest."
)
RANGE_RULES = {
    "auto": "White is the brightest level. Black is the darkest level times a factor that goes "
    "from 0 to 1 as darkest / brightest goes from 0.5 to 0.75, or that level itself if it is "
    "negative. A microscope's channels are scaled one by one, each over at least a tenth of the "
    "widest's span. Then a lone pixel that lies far outside its eight neighbours' values takes "
    "their median, unless a hundredth of the pixels are such.",
    "bits": "Black is 0. White is the first of 1 (for floats), the declared bits' maximum, 255, "
    "4095 and 65535 that the brightest level exceeds by no more than a tenth.",
}


def preparing_steps(resize: Resize, reading: Reading) -> list[str]:
    """Lists the steps from a file to the model's input, as sentences."""
    steps = ["Apply the EXIF rotation."]
    if reading.channels:
        steps.append(
            "Take `channels`, counted from 1: one as grey, or several as red, green, blue."
        )
    if reading.margin:
        steps.append(
            "Cut `margin` off: pixels, or percentages of the width or the height. Its `footer` "
            "comes off the bottom, but only of a picture that has a scale bar's strip there."
        )
    if isinstance(reading.range, tuple):
        steps.append("Scale a picture of over 8 bits linearly, with `range` as black and white.")
    else:
        steps.append(
            "Scale a picture of over 8 bits linearly; one whose values are multiples of 257 is "
            f"divided by that. {LEVELS} {RANGE_RULES[reading.range or 'auto']}"
        )
    return [*steps, "Lay transparency on white, and convert to 8-bit sRGB.", RESIZE_RULES[resize]]
