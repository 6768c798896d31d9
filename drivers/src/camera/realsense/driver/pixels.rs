//! Copies librealsense's buffers into packed RGB and packed millimetres.

use realsense_rust::frame::{ColorFrame, DepthFrame, FrameEx, ImageFrame};
use realsense_rust::kind::Rs2Format;

use crate::camera::Depth;

/// How a colour pixel lies in memory. The binding's own pixel type mislabels RGB as BGR.
#[derive(Clone, Copy)]
pub struct Layout {
    bytes: usize,
    blue_first: bool,
}

impl Layout {
    pub fn of(format: Rs2Format) -> Option<Self> {
        let (bytes, blue_first) = match format {
            Rs2Format::Rgb8 => (3, false),
            Rs2Format::Bgr8 => (3, true),
            Rs2Format::Rgba8 => (4, false),
            Rs2Format::Bgra8 => (4, true),
            _ => return None,
        };
        Some(Self { bytes, blue_first })
    }
}

/// `None` if the frame is damaged, or is not of `size`.
pub fn rgb(frame: &ColorFrame, size: [u32; 2]) -> Option<Vec<u8>> {
    let image = Image::of(frame);
    if image.size != size {
        return None;
    }
    image.rgb(Layout::of(frame.stream_profile().format())?)
}

/// `None` if the frame is damaged.
pub fn depth(frame: &DepthFrame, step_mm: f32) -> Option<Depth> {
    Image::of(frame).depth(step_mm)
}

struct Image<'a> {
    bytes: &'a [u8],
    size: [u32; 2],
    /// Bytes from one row to the next, which may include padding.
    stride: usize,
}

impl<'a> Image<'a> {
    fn of<Kind>(frame: &'a ImageFrame<Kind>) -> Self {
        // SAFETY: librealsense gives the address and the length of one buffer, and neither frees
        // nor writes to it while the frame is held, which is for all of `'a`.
        #[allow(unsafe_code)]
        let bytes = unsafe {
            let start = std::ptr::from_ref(frame.get_data()).cast::<u8>();
            std::slice::from_raw_parts(start, frame.get_data_size())
        };

        Self {
            bytes,
            size: [frame.width() as u32, frame.height() as u32],
            stride: frame.stride(),
        }
    }

    /// The rows without their padding, or `None` if the buffer does not hold them all.
    fn rows(&self, pixel_bytes: usize) -> Option<impl Iterator<Item = &'a [u8]>> {
        let [width, height] = self.size.map(|side| side as usize);
        let row = width * pixel_bytes;
        let needed = self.stride.checked_mul(height.checked_sub(1)?)?;
        let bytes = self.bytes.get(..needed.checked_add(row)?)?;

        (1..=self.stride)
            .contains(&row)
            .then(|| bytes.chunks(self.stride).map(move |padded| &padded[..row]))
    }

    fn pixel_count(&self) -> usize {
        self.size[0] as usize * self.size[1] as usize
    }

    fn rgb(&self, layout: Layout) -> Option<Vec<u8>> {
        let rows = self.rows(layout.bytes)?;
        let (red, blue) = if layout.blue_first { (2, 0) } else { (0, 2) };

        let mut rgb = Vec::with_capacity(3 * self.pixel_count());
        for row in rows {
            if layout.bytes == 3 && !layout.blue_first {
                rgb.extend_from_slice(row);
            } else {
                let pixels = row.chunks_exact(layout.bytes);
                rgb.extend(pixels.flat_map(|pixel| [pixel[red], pixel[1], pixel[blue]]));
            }
        }
        Some(rgb)
    }

    fn depth(&self, step_mm: f32) -> Option<Depth> {
        let rows = self.rows(2)?;

        let mut millimetres = Vec::with_capacity(self.pixel_count());
        for row in rows {
            millimetres.extend(row.as_chunks().0.iter().map(|steps| {
                let rounded = f32::from(u16::from_le_bytes(*steps)) * step_mm + 0.5;
                // A distance that does not fit is no reading.
                u16::try_from(rounded as u32).unwrap_or(0)
            }));
        }
        Some(Depth {
            size: self.size,
            millimetres,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(bytes: &[u8], size: [u32; 2], stride: usize) -> Image<'_> {
        Image {
            bytes,
            size,
            stride,
        }
    }

    #[test]
    fn padding_between_rows_is_left_out() {
        let padded = image(&[1, 2, 3, 0, 0, 4, 5, 6], [1, 2], 5);
        let rgb = |format| padded.rgb(Layout::of(format).unwrap()).unwrap();

        assert_eq!(rgb(Rs2Format::Rgb8), [1, 2, 3, 4, 5, 6]);
        assert_eq!(rgb(Rs2Format::Bgr8), [3, 2, 1, 6, 5, 4]);
        assert_eq!(padded.depth(1.0).unwrap().millimetres, [0x201, 0x504]);
    }

    #[test]
    fn a_buffer_that_cannot_hold_its_image_is_refused() {
        for (size, stride) in [([2, 3], 4), ([2, 2], 3), ([0, 2], 0), ([2, 0], 4)] {
            assert_eq!(image(&[0; 8], size, stride).depth(1.0), None);
        }
    }

    #[test]
    fn depth_is_rounded_and_what_does_not_fit_is_no_reading() {
        let bytes = [0, 3, 26_214, 26_215].map(u16::to_le_bytes);
        let depth = image(bytes.as_flattened(), [4, 1], 8).depth(2.5).unwrap();
        assert_eq!(depth.millimetres, [0, 8, 65_535, 0]);
    }
}
