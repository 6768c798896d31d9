//! RGB pictures, made smaller or into files' bytes.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageBuffer, ImageEncoder, Rgb, RgbImage, imageops};
use jpeg_encoder::{ColorType, Encoder};

const QUALITY: u8 = 85;
const THUMBNAIL_SIDE: u32 = 96;

pub fn jpeg([width, height]: [u32; 2], rgb: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Encoder::new(&mut bytes, QUALITY).encode(
        rgb,
        width.try_into()?,
        height.try_into()?,
        ColorType::Rgb,
    )?;
    Ok(bytes)
}

pub fn png([width, height]: [u32; 2], rgb: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    PngEncoder::new(&mut bytes).write_image(rgb, width, height, ExtendedColorType::Rgb8)?;
    Ok(bytes)
}

/// For a page's `src`.
pub fn jpeg_address(jpeg: &[u8]) -> String {
    format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg))
}

/// `None` if the pixels are not of that size.
pub fn thumbnail([width, height]: [u32; 2], rgb: &[u8]) -> Option<RgbImage> {
    let picture = ImageBuffer::<Rgb<u8>, _>::from_raw(width, height, rgb)?;
    let side = |side: u32| (side * THUMBNAIL_SIDE / width.max(height).max(THUMBNAIL_SIDE)).max(1);
    Some(imageops::thumbnail(&picture, side(width), side(height)))
}
