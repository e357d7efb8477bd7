"""Encodes the video files of all tests."""

import av


def write_video(path, images, codec="libx264", rate=25, container_options=None, **codec_options):
    """`images` is an iterable of RGB arrays of one shape. The options are FFmpeg's, as strings."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate, options=codec_options)
        stream.codec_context.thread_count = 1
        for index, image in enumerate(images):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())
    return path
