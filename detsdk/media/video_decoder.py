"""Decodes one video file, or one connection to a stream, with PyAV. Importing this module imports PyAV."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from detsdk.errors import DetsdkError, ImageError, RefusedError
from detsdk.media.addresses import protocol_of
from detsdk.media.footage import MOST_FPS, USUAL_FPS, DisplayFormat, Footage, Timeline
from detsdk.media.orientation import Orientation
from detsdk.media.picture import Picture
from detsdk.media.read_ahead import ReadAhead
from detsdk.media.video_crop import DisplayCrop
from detsdk.media.video_damage import DamageLog
from detsdk.media.video_pixels import Converter
from detsdk.media.video_tracks import picture_stream, unread_tracks

_MOST_FAULTS_IN_A_ROW = 1000
# Up to this size, one frame at a time outruns the model. More cost processor time, delay, and frames around damage.
_MOST_PIXELS_ONE_AT_A_TIME = 1920 * 1088
_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
_NEVER_RECORDINGS = ("mpjpeg", "mjpeg", "jpeg_pipe", "hls", "dash")  # a finished playlist states its duration


def open_container(address: Path | str, timeout: float) -> Any:
    """Open a file, or a stream on which each read may take `timeout` seconds."""
    if isinstance(address, Path):  # absolute, so that no part of the name can be taken for a protocol
        return av.open(os.fspath(address.absolute()), metadata_errors="replace")
    # FFmpeg's own time-outs. PyAV's call back into Python, which is not safe while the interpreter exits.
    microseconds = str(round(timeout * 1e6))
    options, protocol = {"rw_timeout": microseconds}, protocol_of(address)
    # These ignore `rw_timeout`. Others must not get `timeout`, which makes RTMP listen for a connection.
    if protocol.startswith("rtsp"):
        options |= {"timeout": microseconds, "rtsp_flags": "prefer_tcp"}
    elif protocol in ("udp", "udplite"):
        options["timeout"] = microseconds
    elif protocol == "rtp" and "timeout=" not in address:
        options["listen_timeout"] = (
            f"{microseconds}us"  # for all but the first packet, which only the address limits
        )
        address += f"{'&' if '?' in address else '?'}timeout={microseconds}"
    return av.open(address, container_options=options, metadata_errors="replace")


class VideoDecoder:
    """One open video. Iterating gives times and pictures, past damage, until `closing` is set."""

    def __init__(
        self,
        address: Path | str,
        name: str,
        timeout: float,
        video_track: int | None,
        closing: threading.Event,
    ) -> None:
        is_file, started = isinstance(address, Path), time.monotonic()
        try:
            self._container = container = open_container(address, timeout)
        except av.FFmpegError as error:  # its text holds the address, and so any password
            # FFmpeg reports silence as invalid data, an I/O error or the end of the file.
            if not is_file and time.monotonic() - started >= timeout:
                raise ImageError(
                    f"Cannot open {name}: it timed out, as no video came within {timeout:g} s. "
                    "Check that the source is sending, and the network."
                ) from None
            if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
                raise RefusedError(
                    f"Cannot open {name}: {error.strerror}. Check the user name and the password, in which "
                    "/, ?, # and % must be written as %2F, %3F, %23 and %25."
                ) from None
            remedy = "It is truncated, damaged or not a video." if is_file else "Check the address."
            remedy = "Check its permissions." if isinstance(error, PermissionError) else remedy
            raise ImageError(f"Cannot open {name}: {error.strerror}. {remedy}") from None
        try:
            self._stream = stream = picture_stream(container, name, video_track)
        except DetsdkError:
            container.close()
            raise
        if stream.width * stream.height > _MOST_PIXELS_ONE_AT_A_TIME:
            stream.thread_type = "AUTO"
        elif stream.codec_context.name == "h264":
            # With PyAV's default of threads for slices, this decoder neither conceals nor marks a damaged frame.
            stream.thread_count = 1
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
        self.packets = ReadAhead(self._demuxed(), stream, has_timestamps=self.has_timestamps)
        self.may_be_recording = (
            self.footage.endless
            and protocol_of(str(address)) in ("http", "https")
            and container.format.name not in _NEVER_RECORDINGS
        )
        """True if it may be a file whose size the server does not state."""
        self.unread_tracks = unread_tracks(container, stream) if video_track is None else None
        self._crop, self._name, self._is_file, self._closing = DisplayCrop.of(stream), name, is_file, closing

    def __iter__(self) -> Iterator[tuple[float, Picture]]:
        footage, timeline, converter = self.footage, Timeline(), None
        for frame in _deinterlaced(self._frames()):
            seconds = timeline.place(frame.time, 1 / footage.fps)
            if converter is None:
                orientation = _orientation_of(frame)
                converter = Converter(self._crop, orientation, self._name)
                footage.display = _display_of(frame, self._stream, orientation)
                footage.first_time = seconds
            footage.last_duration = float(frame.duration * frame.time_base) or None
            yield seconds - footage.first_time, converter.picture_of(frame)

    def close(self) -> None:
        """Close the file or the connection."""
        with suppress(av.FFmpegError):
            self._container.close()

    def _frames(self) -> Iterator[Any]:
        """Decode the picture's packets, and log those that are damaged."""
        decoder, started = self._stream.codec_context, False
        # AVI stores only the times of decoding. The others are FFmpeg's guess, which B-frames put out of order.
        by_decoding_time = self._container.format.name == "avi"
        for packet in self._picture_packets():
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

    def _picture_packets(self) -> Iterator[Any]:
        """Yield the picture's packets, and then None for as long as the decoder may have frames."""
        for packet in self.packets:
            if packet is None:
                self.damage.note()
                continue
            self.damage.see(packet)
            if packet.stream.index == self._stream.index:
                yield packet
        yield from [None] * _MOST_FAULTS_IN_A_ROW

    def _demuxed(self) -> Iterator[Any]:
        """Yield every stream's packets, with None for each that cannot be read."""
        faults = 0
        while faults < _MOST_FAULTS_IN_A_ROW:
            try:
                for packet in self._container.demux():
                    if self._closing.is_set():
                        return
                    if packet.size:
                        faults = 0
                        yield packet
                return
            except IndexError:  # PyAV, on reaching the end of a file in which a stream turned up late
                return
            except av.FFmpegError as error:
                if not self._is_file and not isinstance(error, av.InvalidDataError):
                    self.damage.lost_connection = error.strerror
                    return
                faults += 1
                yield None


def _duration(container: Any, stream: Any) -> float | None:
    """Read the stated duration in seconds, if there is one."""
    if stream.duration and stream.duration > 0:
        return float(stream.duration * stream.time_base)
    if not container.duration or container.duration < 0:
        return None
    # What Matroska states is the time of its end.
    start = max(0, container.start_time or 0) if container.format.name.startswith("matroska") else 0
    return (container.duration - (start if start < container.duration else 0)) / av.time_base


def _bit_rate(container: Any, stream: Any, seconds: float | None) -> int | None:
    """Estimate the bit rate of the picture alone. Matroska and MPEG streams state only the whole, or a ceiling."""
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


def _display_of(frame: Any, stream: Any, orientation: Orientation) -> DisplayFormat:
    """Read the pixel shape and the colours that a copy must carry over."""
    shape = stream.sample_aspect_ratio or Fraction(1)
    display = DisplayFormat(1 / shape if orientation.quarter_turns % 2 else shape)
    if frame.format.is_rgb or frame.format.has_palette:
        return display
    return replace(
        display, matrix=frame.colorspace, primaries=frame.color_primaries, transfer=frame.color_trc
    )


def _deinterlaced(frames: Iterator[Any]) -> Iterator[Any]:
    """Deinterlace the frames that are marked as interlaced, as players do."""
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
    """Push `frame` through a filter graph, or None to flush it, and yield what comes out."""
    graph.push(frame)
    with suppress(BlockingIOError, EOFError):
        while True:
            yield graph.pull()
