//! Loads a bundle into a policy that has been checked against its reference episode.

use crate::graph::Graph;
use crate::language::Language;
use crate::verify::{Parity, verify};
use crate::{Bundle, Observer, Planner, Result, Runtime};

/// ONNX Runtime threads for each half of a policy. Unset, the size of each graph decides.
#[derive(Clone, Copy, Debug, Default)]
pub struct Threads {
    pub tick: Option<usize>,
    pub planner: Option<usize>,
}

/// The two halves share nothing, so they can run on different threads.
pub struct Policy {
    pub observer: Observer,
    pub planner: Planner,
    pub parity: Parity,
}

impl Policy {
    /// Replaying the reference episode also warms every graph up. Memory is empty afterwards, and
    /// the instruction is the reference's until an episode begins.
    pub fn load(runtime: &Runtime, bundle: &Bundle, threads: Threads) -> Result<Self> {
        runtime.backend().check(bundle.manifest.precision())?;
        bundle.check_room()?;
        let manifest = &bundle.manifest;
        let graphs = &manifest.graphs;
        let load = |file: &str, threads| Graph::load(runtime, bundle, file, threads);
        let optional = |file: &Option<String>, threads| {
            file.as_ref().map(|file| load(file, threads)).transpose()
        };

        let instruct = optional(&graphs.instruct, threads.tick)?;
        let language = (manifest.language.as_ref().zip(instruct))
            .map(|(spec, graph)| Language::new(bundle, spec, graph))
            .transpose()?;
        let mut observer = Observer::new(manifest, language, |file| load(file, threads.tick))?;
        let mut planner = Planner::new(
            manifest,
            &mut observer,
            optional(&graphs.time, Some(1))?,
            optional(&graphs.condition, threads.planner)?,
            load(&graphs.denoise, threads.planner)?,
        )?;

        let parity = verify(bundle, &mut observer, &mut planner)?;
        observer.reset();

        Ok(Self {
            observer,
            planner,
            parity,
        })
    }
}
