//! Reads the file with a bundle's reference episode.

use std::collections::HashMap;

use safetensors::{Dtype, SafeTensors};

use crate::{Error, Manifest, Result};

pub(crate) struct Reference<'a> {
    file: &'a str,
    tensors: SafeTensors<'a>,
    metadata: HashMap<String, String>,
}

impl<'a> Reference<'a> {
    pub fn new(file: &'a str, bytes: &'a [u8]) -> Result<Self> {
        let unreadable = |error| Error::file(file, error);
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(unreadable)?;

        Ok(Self {
            file,
            tensors: SafeTensors::deserialize(bytes).map_err(unreadable)?,
            metadata: header.metadata().clone().unwrap_or_default(),
        })
    }

    pub fn invalid(&self, name: &str, problem: &str) -> Error {
        Error::file(self.file, format!("`{name}` {problem}"))
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        let text = self.metadata.get(key).map(String::as_str);
        text.ok_or_else(|| self.invalid(key, "is missing from the metadata"))
    }

    /// The frame of step 0 before preparation, if the reference has it.
    pub fn source(&self, camera: &str) -> Option<&[u8]> {
        let tensor = self.tensors.tensor(&format!("source.{camera}"));
        tensor.ok().map(|tensor| tensor.data())
    }

    /// A tensor's bytes, and its number of rows.
    fn bytes(&self, name: &str, dtype: Dtype) -> Result<(&[u8], usize)> {
        let tensor = (self.tensors.tensor(name)).map_err(|_| self.invalid(name, "is missing"))?;
        match tensor.shape().first() {
            Some(&rows) if rows > 0 && tensor.dtype() == dtype => Ok((tensor.data(), rows)),
            _ => Err(self.invalid(name, &format!("must be {dtype} with at least one row"))),
        }
    }

    pub fn steps(&self) -> Result<usize> {
        Ok(self.bytes("state", Dtype::F32)?.1)
    }

    /// The step of each plan, in little-endian bytes.
    pub fn plan_steps(&self) -> Result<&[[u8; 8]]> {
        Ok(self.bytes("plan_step", Dtype::I64)?.0.as_chunks().0)
    }

    fn row(&self, name: &str, dtype: Dtype, index: usize) -> Result<&[u8]> {
        let (data, rows) = self.bytes(name, dtype)?;
        let row = data.chunks((data.len() / rows).max(1)).nth(index);
        row.ok_or_else(|| self.invalid(name, "has too few rows"))
    }

    pub fn integers(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        let (values, _) = self.row(name, Dtype::I64, index)?.as_chunks();
        Ok(values.iter().copied().map(i64::from_le_bytes).collect())
    }

    pub fn floats(&self, name: &str, index: usize) -> Result<Vec<f32>> {
        let (values, _) = self.row(name, Dtype::F32, index)?.as_chunks();
        let values: Vec<_> = values.iter().copied().map(f32::from_le_bytes).collect();
        if !values.iter().all(|value| value.is_finite()) {
            return Err(self.invalid(name, "holds a value that is not a finite number"));
        }
        Ok(values)
    }

    pub fn doubles(&self, name: &str, index: usize) -> Result<Vec<f64>> {
        let values = self.floats(name, index)?;
        Ok(values.into_iter().map(f64::from).collect())
    }

    pub fn images(&self, manifest: &Manifest, step: usize) -> Result<Vec<&[u8]>> {
        (manifest.cameras.iter())
            .map(|camera| self.row(&format!("image.{}", camera.name), Dtype::U8, step))
            .collect()
    }
}
