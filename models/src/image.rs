//! From a camera's frame to the model's input: crop, then an antialiased bilinear resize.
//!
//! The result is within one grey level of Pillow's `crop` and `resize(BILINEAR)`.

use fast_image_resize::images::{TypedCroppedImage, TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

use crate::{CameraSpec, Error, Result};

pub struct Preparer {
    spec: CameraSpec,
    resizer: Resizer,
}

impl Preparer {
    pub fn new(spec: &CameraSpec) -> Result<Self> {
        spec.check()?;
        Ok(Self {
            spec: spec.clone(),
            resizer: Resizer::new(),
        })
    }

    /// `rgb` holds packed rows of `size` (width, height), and so does the result.
    pub fn prepare(&mut self, size: [u32; 2], rgb: &[u8]) -> Result<Vec<u8>> {
        let spec = &self.spec;
        let refuse = |problem: &dyn ToString| {
            Error::Input(format!("camera `{}`: {}", spec.name, problem.to_string()))
        };
        if size != spec.source {
            return Err(refuse(&format!(
                "frames are {size:?}, not {:?}",
                spec.source
            )));
        }

        let source =
            TypedImageRef::<U8x3>::from_buffer(size[0], size[1], rgb).map_err(|e| refuse(&e))?;
        // A view, not the resizer's crop box: that would blend in pixels from outside the crop.
        let [x, y, width, height] = spec.crop;
        let cropped =
            TypedCroppedImage::from_ref(&source, x, y, width, height).map_err(|e| refuse(&e))?;

        let mut prepared = vec![0; spec.prepared_len()];
        let mut target = TypedImage::<U8x3>::from_buffer(spec.size[0], spec.size[1], &mut prepared)
            .map_err(|e| refuse(&e))?;
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        (self.resizer.resize_typed(&cropped, &mut target, &options)).map_err(|e| refuse(&e))?;

        Ok(prepared)
    }
}
