//! A graph's inputs and outputs, and the data that they take.

use ort::value::{Outlet, Shape, TensorElementType, ValueType};

use crate::{Error, Result};

/// The largest tensor that a graph may read or write, in elements.
pub(crate) const MAX_ELEMENTS: usize = 1 << 30;

/// An input or output. A first axis of -1 is dynamic.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub name: String,
    pub shape: Vec<i64>,
    pub(super) element: TensorElementType,
}

impl Port {
    /// Elements in the tensor, or in one row if its first axis is dynamic.
    pub fn len(&self) -> usize {
        (self.shape.iter()).fold(1, |all, side| {
            all.saturating_mul(side.unsigned_abs() as usize)
        })
    }

    pub fn grows(&self) -> bool {
        self.shape.first() == Some(&-1)
    }

    /// The shape, once a dynamic axis has `rows`.
    pub(super) fn shape_after(&self, rows: usize) -> Shape {
        Shape::new((self.shape.iter()).map(|&side| if side < 0 { rows as i64 } else { side }))
    }

    pub(super) fn new(file: &str, outlet: &Outlet) -> Result<Self> {
        let refuse = |problem| Error::file(file, format!("`{}` {problem}", outlet.name()));
        let ValueType::Tensor { ty, shape, .. } = outlet.dtype() else {
            return Err(refuse("must be a tensor"));
        };
        let port = Self {
            name: outlet.name().into(),
            shape: shape.to_vec(),
            element: *ty,
        };

        if port.shape.iter().skip(1).any(|&side| side < 0) {
            Err(refuse("may be dynamic only in its first axis"))
        } else if !(1..=MAX_ELEMENTS).contains(&port.len()) {
            Err(refuse("must have from 1 to 2^30 elements"))
        } else {
            Ok(port)
        }
    }
}

/// The data for one input in one run.
pub(crate) enum Feed<'a> {
    Floats(&'a [f32]),
    Bytes(&'a [u8]),
    Integers(&'a [i64]),
}

/// An input that takes one of the graph's own outputs from earlier runs.
#[derive(Clone, Copy)]
pub(crate) enum Kept {
    /// That of the last run, and zeros at the start.
    Carry { output: usize },
    /// Those of all runs so far, of which there may be up to `rows`.
    Cache { output: usize, rows: usize },
}

impl Kept {
    pub fn output(self) -> usize {
        match self {
            Self::Carry { output } | Self::Cache { output, .. } => output,
        }
    }
}
