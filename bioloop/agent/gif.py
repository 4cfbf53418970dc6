"""The start of a match's first game, as an animated picture."""

import io

from PIL import Image, ImageDraw

from bioloop.agent.match import PongMatch
from bioloop.games.pong import drawing, engine

FRAME_TICKS, LONGEST_S = 5, 40
_HEIGHT_PX = 384


def film(match: PongMatch) -> bytes:
    """Plays the match on for as long as the picture lasts, a frame for each step."""
    frames, games = [], match.table.engine
    for _ in range(round(LONGEST_S / match.step_s)):
        frame = Image.fromarray(drawing.render(games, "rgb_array"))
        scale = _HEIGHT_PX / max(frame.size)
        frame = frame.resize((round(frame.width * scale), round(frame.height * scale)), 0)
        score = "{} : {}".format(*match.scene()["score"])
        ImageDraw.Draw(frame).text((frame.width / 2, 8), score, "white", anchor="ma", font_size=18)
        frames.append(frame.quantize(16, Image.Quantize.FASTOCTREE))
        match.step()
        if games.outcome[0, engine.OVER]:
            break
    image = io.BytesIO()
    options = {"save_all": True, "append_images": frames[1:], "loop": 0}
    frames[0].save(image, "GIF", duration=round(1000 * match.step_s), **options)
    return image.getvalue()
