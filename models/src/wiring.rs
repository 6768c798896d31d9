//! Where a graph's input comes from, by its name: the observation, or an earlier graph's output.

use ort::value::TensorElementType;

use crate::graph::{Graph, Port};
use crate::{Manifest, Result};

#[derive(Clone, Copy)]
pub(crate) enum Seen {
    Image(usize),
    State,
}

/// The part of the observation that `port` reads, if it reads one.
pub(crate) fn seen(manifest: &Manifest, graph: &Graph, port: &Port) -> Result<Option<Seen>> {
    let camera = (manifest.cameras.iter())
        .position(|camera| port.name.strip_prefix("image.") == Some(&camera.name));

    if let Some(camera) = camera {
        let [width, height] = manifest.cameras[camera].size.map(i64::from);
        let shape = [1, height, width, 3];
        graph.expect(port, TensorElementType::Uint8, &shape, "cameras.size")?;
        Ok(Some(Seen::Image(camera)))
    } else if port.name == "state" {
        let shape = [1, manifest.state.names.len() as i64];
        graph.expect_shape(port, &shape, "state.names")?;
        Ok(Some(Seen::State))
    } else {
        Ok(None)
    }
}

/// One output of one of several graphs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Link {
    graph: usize,
    output: usize,
}

/// Graphs in the order in which they run. A bundle may lack any of them.
pub(crate) type Earlier<'a> = [Option<&'a Graph>];

impl Link {
    /// The output `name` of the latest graph that has one.
    pub fn find(earlier: &Earlier<'_>, name: &str) -> Option<Self> {
        (earlier.iter().enumerate().rev()).find_map(|(index, graph)| {
            Some(Self {
                graph: index,
                output: (*graph)?.find_output(name)?,
            })
        })
    }

    /// The output that `port` of `reader` takes.
    pub fn feeding(earlier: &Earlier<'_>, reader: &Graph, port: &Port) -> Result<Self> {
        let link = Self::find(earlier, &port.name).ok_or_else(|| reader.unknown_input(port))?;
        let origin = &link.graph(earlier).file;
        reader.expect_shape(port, &link.port(earlier).shape, origin)?;
        Ok(link)
    }

    pub fn port<'a>(self, earlier: &Earlier<'a>) -> &'a Port {
        &self.graph(earlier).outputs[self.output]
    }

    pub fn values<'a>(self, earlier: &Earlier<'a>) -> &'a [f32] {
        self.graph(earlier).output(self.output)
    }

    fn graph<'a>(self, earlier: &Earlier<'a>) -> &'a Graph {
        earlier[self.graph].expect("a link is made only to a graph that is there")
    }
}
