//! H.264 in MP4, through the `ffmpeg` program.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use image::{ImageBuffer, Rgb, RgbImage, imageops};

use super::{CANCELLED, write_whole};
use crate::recording::Playback;

/// A video to watch is enlarged to at least this height.
const WATCHED_HEIGHT: u32 = 360;

pub(super) struct Encoder(Child);

impl Encoder {
    /// `options` are ffmpeg's for the output. `path` must be absolute.
    pub fn start(
        path: &Path,
        [width, height]: [u32; 2],
        rate_hz: f64,
        options: &str,
    ) -> Result<Self> {
        let arguments = format!(
            "-loglevel error -y -f rawvideo -pixel_format rgb24 -video_size {width}x{height} \
             -framerate {rate_hz} -i pipe:0 -c:v libx264 -preset veryfast {options} -f mp4"
        );
        let child = (Command::new("ffmpeg").args(arguments.split(' ')).arg(path))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Ok(Self(child.context(
            "cannot run ffmpeg; install it, as with `sudo apt install ffmpeg`",
        )?))
    }

    pub fn add(&mut self, rgb: &[u8]) -> Result<()> {
        ensure!(
            !CANCELLED.load(Ordering::Relaxed),
            "the export was interrupted"
        );
        let input = self.0.stdin.as_mut().expect("the input is a pipe");
        input.write_all(rgb).context("ffmpeg has ended early")
    }

    pub fn finish(mut self) -> Result<()> {
        let status = self.0.wait()?;
        ensure!(status.success(), "ffmpeg failed with {status}");
        Ok(())
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// The cameras side by side, with one frame for each tick that can be read.
pub fn write(playback: &mut Playback, path: &Path) -> Result<()> {
    let header = playback.header().clone();
    let sizes = || header.cameras.iter().map(|camera| camera.size);
    let size = [
        sizes().map(|[width, _]| width).sum(),
        sizes().map(|[_, height]| height).fold(1, u32::max),
    ];
    // Players want even sides.
    let factor = WATCHED_HEIGHT.div_ceil(size[1]);
    let options = format!(
        "-vf scale=iw*{factor}:ih*{factor}:flags=neighbor,pad=ceil(iw/2)*2:ceil(ih/2)*2 \
         -pix_fmt yuv420p -crf 18 -g 15 -movflags +faststart"
    );

    write_whole(path, |path| {
        let mut encoder = Encoder::start(path, size, header.rate_hz, &options)?;
        for tick in playback.by_ref() {
            let (mut frame, mut left) = (RgbImage::new(size[0], size[1]), 0);
            for ([width, height], picture) in sizes().zip(tick.observation.pictures) {
                let picture = ImageBuffer::<Rgb<u8>, _>::from_raw(width, height, picture.rgb);
                imageops::replace(
                    &mut frame,
                    &picture.expect("the reader checks sizes"),
                    left,
                    0,
                );
                left += i64::from(width);
            }
            encoder.add(&frame)?;
        }
        playback.check_reached(1)?;
        encoder.finish()
    })
}
