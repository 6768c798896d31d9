//! NumPy's .npz, in constant memory: each array waits in a file until its length is known.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use zip::write::SimpleFileOptions;

use super::write_whole;
use crate::recording::{Header, TickRecord};

pub trait Element: Copy {
    const TYPE: &str;
    fn bytes(values: &[Self]) -> Vec<u8>;
}

macro_rules! elements {
    ($($element:ty: $name:literal),*) => {$(
        impl Element for $element {
            const TYPE: &str = $name;
            fn bytes(values: &[Self]) -> Vec<u8> {
                values.iter().flat_map(|value| value.to_le_bytes()).collect()
            }
        }
    )*};
}
elements!(u8: "|u1", u32: "<u4", i64: "<i8", f32: "<f4", f64: "<f8");

struct Array {
    element: String,
    shape: Vec<usize>,
    data: BufWriter<File>,
}

pub struct Arrays {
    path: PathBuf,
    arrays: BTreeMap<String, Array>,
}

impl Array {
    /// Version 1.0 of .npy.
    fn preamble(&self) -> Vec<u8> {
        let shape: String = self.shape.iter().map(|side| format!("{side},")).collect();
        let text = format!(
            "{{'descr': '{}', 'fortran_order': False, 'shape': ({shape})}}",
            self.element
        );
        let width = (text.len() + 11).next_multiple_of(64) - 11;
        let text = format!("{text:width$}\n");
        [
            b"\x93NUMPY\x01\x00",
            &(text.len() as u16).to_le_bytes()[..],
            text.as_bytes(),
        ]
        .concat()
    }
}

impl Arrays {
    pub fn new(path: &Path) -> Result<Self> {
        Ok(Self {
            path: std::path::absolute(path)?,
            arrays: BTreeMap::new(),
        })
    }

    fn add(&mut self, name: &str, element: String, shape: &[usize], bytes: &[u8]) -> Result<()> {
        let array = match self.arrays.entry(name.into()) {
            Entry::Vacant(place) => place.insert(Array {
                element,
                shape: shape.into(),
                data: BufWriter::new(tempfile::tempfile_in(self.path.with_file_name(""))?),
            }),
            Entry::Occupied(place) => {
                let array = place.into_mut();
                ensure!(
                    !shape.is_empty() && array.shape.get(1..) == shape.get(1..),
                    "`{name}` changes its shape"
                );
                array.shape[0] += shape[0];
                array
            }
        };
        Ok(array.data.write_all(bytes)?)
    }

    pub fn set<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) -> Result<()> {
        self.add(name, T::TYPE.into(), shape, &T::bytes(values))
    }

    /// Adds one to an array's first axis.
    pub fn push<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) -> Result<()> {
        self.set(name, &[&[1], shape].concat(), values)
    }

    fn set_names(&mut self, name: &str, names: &[String]) -> Result<()> {
        let width = names
            .iter()
            .map(|name| name.chars().count())
            .fold(1, usize::max);
        let padded = |name: &String| {
            name.chars()
                .map(u32::from)
                .chain(std::iter::repeat(0))
                .take(width)
                .collect::<Vec<_>>()
        };
        let letters: Vec<_> = names.iter().flat_map(padded).collect();
        self.add(
            name,
            format!("<U{width}"),
            &[names.len()],
            &u32::bytes(&letters),
        )
    }

    pub fn push_tick(&mut self, header: &Header, record: &TickRecord) -> Result<()> {
        let TickRecord {
            tick,
            observation,
            response,
            times,
            ..
        } = record;
        if !self.arrays.contains_key("tick") {
            self.set_names("joint_names", &header.joint_names())?;
            self.set_names("action_names", &header.action_names)?;
        }
        let (joints, width) = (&observation.joints, header.action_names.len());
        self.push("tick", &[], &[*tick])?;
        self.push("instant_ns", &[], &[observation.instant.0])?;
        self.push("lateness_ms", &[], &[times.lateness * 1e3])?;
        self.push("tick_ms", &[], &[times.tick * 1e3])?;
        self.push("joint_states", &[joints.measured.len()], &joints.measured)?;
        self.push(
            "joint_setpoints",
            &[joints.commanded.len()],
            &joints.commanded,
        )?;
        self.push(
            "action",
            &[width],
            response.proposed.as_ref().unwrap_or(&vec![f64::NAN; width]),
        )?;

        for (camera, picture) in header.cameras.iter().zip(&observation.pictures) {
            let [width, height] = camera.size.map(|side| side as usize);
            self.push(
                &format!("camera.{}", camera.name),
                &[height, width, 3],
                &picture.rgb,
            )?;
        }
        if !response.features.is_empty() {
            self.push("feature_tick", &[], &[*tick])?;
            self.push("features", &[response.features.len()], &response.features)?;
        }
        if let Some(chunk) = &response.arrived {
            self.push("plan_tick", &[], &[chunk.tick])?;
            self.push(
                "plans",
                &[chunk.actions.len(), width],
                &chunk.actions.concat(),
            )?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        write_whole(&self.path, |path| {
            let mut archive = zip::ZipWriter::new(BufWriter::new(File::create(path)?));
            let options = SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored)
                .large_file(true);
            for (name, array) in self.arrays {
                archive.start_file(format!("{name}.npy"), options)?;
                archive.write_all(&array.preamble())?;
                let mut data = array.data.into_inner()?;
                data.rewind()?;
                std::io::copy(&mut data, &mut archive)?;
            }
            Ok(archive.finish()?.flush()?)
        })
    }
}
