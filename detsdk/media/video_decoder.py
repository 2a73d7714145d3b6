"""Decodes one video file, or one connection to a stream, with PyAV. Importing this module imports PyAV."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from detsdk.arrays import Array
from detsdk.errors import ImageError
from detsdk.media.footage import MOST_FPS, USUAL_FPS, Footage, Look, Timeline
from detsdk.media.orientation import Orientation
from detsdk.media.page import check_size
from detsdk.media.video_damage import DamageLog

_MOST_FAULTS_IN_A_ROW = 1000
_MOST_PIXELS_FOR_ONE_THREAD = 1280 * 720  # threads are faster, but cost more frames around a damaged spot
_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


def open_container(address: Path | str, timeout: float) -> Any:
    """`address` is a file, or a stream on which each read may take `timeout` seconds."""
    if isinstance(address, Path):  # absolute, so that no part of the name can be taken for a protocol
        return av.open(os.fspath(address.absolute()), metadata_errors="replace")
    # FFmpeg's own time-outs. PyAV's call back into Python, which is not safe while the interpreter exits.
    microseconds = str(round(timeout * 1e6))
    options = {"rw_timeout": microseconds}
    if address.lower().startswith("rtsp"):
        options |= {"timeout": microseconds, "rtsp_flags": "prefer_tcp"}
    return av.open(address, container_options=options, metadata_errors="replace")


class VideoDecoder:
    """Iterating gives each frame's time and upright BGR pixels, and goes on past damage."""

    def __init__(self, address: Path | str, name: str, timeout: float) -> None:
        is_file = isinstance(address, Path)
        try:
            self._container = container = open_container(address, timeout)
        except av.FFmpegError as error:  # its text holds the address, and so any password
            remedy = "It is truncated, damaged or not a video." if is_file else "Check the address."
            remedy = "Check its permissions." if isinstance(error, PermissionError) else remedy
            raise ImageError(f"Cannot open {name}: {error.strerror}. {remedy}") from None
        try:
            self._stream = stream = _picture_stream(container, name)
        except ImageError:
            container.close()
            raise
        if stream.width * stream.height > _MOST_PIXELS_FOR_ONE_THREAD:
            stream.thread_type = "AUTO"
        # The average counts an AVI's empty slots, and the guess is the fastest part of a variable rate.
        rates = [rate for rate in (stream.average_rate, stream.guessed_rate) if rate and rate <= MOST_FPS]
        fps = float(min(rates, default=USUAL_FPS))
        seconds = _duration(container, stream)
        self.footage = Footage(
            fps,
            seconds,
            endless=not is_file and not seconds and (container.size or 0) <= 0,
            address=address,
            time_base=stream.time_base,
            bit_rate=_bit_rate(container, stream, seconds),
        )
        self.has_timestamps = container.format.name not in _WITHOUT_TIMESTAMPS
        self.damage = DamageLog(address, container, stream, fps)
        self._is_file = is_file

    def __iter__(self) -> Iterator[tuple[float, Array]]:
        footage, converter = self.footage, VideoReformatter()
        timeline, orientation = Timeline(), None
        for frame in _deinterlaced(self._frames()):
            seconds = timeline.place(frame.time, 1 / footage.fps)
            if orientation is None:
                orientation = _orientation_of(frame)
                footage.look = _look_of(frame, self._stream, orientation)
                footage.first_time = seconds
            footage.last_duration = float(frame.duration * frame.time_base) or None
            pixels = converter.reformat(frame, format="bgr24", threads=1).to_ndarray()
            yield seconds - footage.first_time, orientation.upright(np.ascontiguousarray(pixels))

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()

    def _frames(self) -> Iterator[Any]:
        decoder, started = self._stream.codec_context, False
        # AVI stores only the times of decoding. The others are FFmpeg's guess, which B-frames put out of order.
        by_decoding_time = self._container.format.name == "avi"
        for packet in self._packets():
            # A recording cut from a broadcast begins with pictures that were never meant to be decoded.
            started = started or packet is None or packet.is_keyframe
            try:
                frames = decoder.decode(packet)
            except EOFError:
                break
            except av.FFmpegError:
                frames = []
                if started:
                    self.damage.note()
            for frame in frames:
                if frame.is_corrupt:
                    self.damage.note()
                if by_decoding_time:
                    frame.pts, frame.duration = frame.dts, 0
                frame.time_base = self._stream.time_base
                yield frame
        self.damage.check_end()

    def _packets(self) -> Iterator[Any]:
        """The picture's packets, and then None for as long as the decoder may have frames to give up."""
        faults = 0
        while faults < _MOST_FAULTS_IN_A_ROW:
            try:
                for packet in self._container.demux():
                    if packet.size:
                        faults = 0
                        self.damage.see(packet)
                        if packet.stream.index == self._stream.index:
                            yield packet
                break
            except IndexError:  # PyAV, on reaching the end of a file in which a stream turned up late
                break
            except av.FFmpegError as error:
                if not self._is_file and not isinstance(error, av.InvalidDataError):
                    self.damage.lost_connection = error.strerror
                    break
                self.damage.note()
                faults += 1
        yield from [None] * _MOST_FAULTS_IN_A_ROW


def _picture_stream(container: Any, name: str) -> Any:
    stream = container.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise ImageError(f"{name} holds no moving picture, so it is not a video. Give one that does.")
    if stream.codec_context is None:
        raise ImageError(f"{name} uses a codec that PyAV cannot decode. Convert it to H.264.")
    check_size(stream.width or 1, stream.height or 1, name)
    return stream


def _duration(container: Any, stream: Any) -> float | None:
    if stream.duration and stream.duration > 0:
        return float(stream.duration * stream.time_base)
    if not container.duration or container.duration < 0:
        return None
    # What Matroska states is the time of its end.
    start = max(0, container.start_time or 0) if container.format.name.startswith("matroska") else 0
    return (container.duration - (start if start < container.duration else 0)) / av.time_base


def _bit_rate(container: Any, stream: Any, seconds: float | None) -> int | None:
    """Of the picture alone. Matroska and MPEG streams state only the whole, or a ceiling."""
    whole = round(8 * (container.size or 0) / seconds) if seconds else 0
    whole -= sum(
        sound.codec_context.bit_rate or 0 for sound in container.streams.audio if sound.codec_context
    )
    return min((rate for rate in (whole, stream.codec_context.bit_rate) if rate and rate > 0), default=None)


def _orientation_of(frame: Any) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    return Orientation.from_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())


def _look_of(frame: Any, stream: Any, orientation: Orientation) -> Look:
    shape = stream.sample_aspect_ratio or Fraction(1)
    look = Look(1 / shape if orientation.transpose else shape)
    if frame.format.is_rgb or frame.format.has_palette:
        return look
    return replace(look, matrix=frame.colorspace, primaries=frame.color_primaries, transfer=frame.color_trc)


def _deinterlaced(frames: Iterator[Any]) -> Iterator[Any]:
    """Camcorders store two moments in one frame. Players hide the combing, but only if the file says so."""
    graph, form = None, None
    for frame in frames:
        if graph and form != (frame.width, frame.height, frame.format.name):
            yield from _filtered(graph, None)
            graph = None
        if graph is None and frame.interlaced_frame:
            graph, form = av.filter.Graph(), (frame.width, frame.height, frame.format.name)
            source = graph.add_buffer(template=frame)
            graph.link_nodes(source, graph.add("yadif", "deint=interlaced"), graph.add("buffersink"))
            graph.configure()
        yield from _filtered(graph, frame) if graph else [frame]
    if graph:
        yield from _filtered(graph, None)


def _filtered(graph: Any, frame: Any) -> Iterator[Any]:
    graph.push(frame)
    with suppress(BlockingIOError, EOFError):
        while True:
            yield graph.pull()
