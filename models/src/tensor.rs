//! A copy of one of a policy's tensors, for people to look at.

use crate::graph::Port;

pub struct Tensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Tensor {
    pub(crate) fn new(port: &Port, values: Vec<f32>) -> Self {
        let rows = values.len() / port.len();
        Self {
            name: port.name.clone(),
            shape: (port
                .shape
                .iter()
                .map(|&side| side.try_into().unwrap_or(rows)))
            .collect(),
            values,
        }
    }
}
