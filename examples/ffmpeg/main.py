import subprocess


def tone(hertz=440, seconds=1):
    """Return a sine wave as a FLAC file. The caller gets bytes as base64."""
    source = f"sine=frequency={float(hertz)}:duration={float(seconds)}"
    command = ["ffmpeg", "-loglevel", "error", "-f", "lavfi", "-i", source, "-f", "flac", "pipe:1"]
    return {"flac": subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout}
