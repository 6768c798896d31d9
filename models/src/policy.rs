//! Loads a bundle into a policy that has been checked against its reference episode.

use crate::graph::Graph;
use crate::language::Language;
use crate::reference::Reference;
use crate::sampler::{Sampler, SamplerSpec};
use crate::verify::{Extent, Parity, try_episode, verify};
use crate::{Bundle, Error, Manifest, Observer, Planner, Result, Runtime, with_nearest};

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
    pub fn load(
        runtime: &Runtime,
        bundle: &Bundle,
        threads: Threads,
        extent: Extent,
    ) -> Result<Self> {
        bundle.manifest.check_backend(runtime.backend())?;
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

        let parity = verify(bundle, (&mut observer, &mut planner), extent)?;
        observer.reset();

        Ok(Self {
            observer,
            planner,
            parity,
        })
    }

    /// Samples with these keys of the bundle's `[sampler]` changed, which nothing has verified.
    pub fn change_sampler(
        &mut self,
        runtime: &Runtime,
        bundle: &Bundle,
        changes: toml::Table,
    ) -> Result<()> {
        let mut keys = bundle.sampler_keys.clone();
        if changes.contains_key("kind") {
            keys.remove("eta");
        }
        keys.extend(changes);
        let spec: SamplerSpec = (keys.try_into())
            .map_err(|error| Error::Input(with_nearest(error.to_string().trim())))?;
        spec.check()?;

        let time = bundle.manifest.graphs.time.as_ref();
        let time = time.map(|file| Graph::load(runtime, bundle, file, Some(1)));
        self.planner
            .resample(Sampler::new(&spec), time.transpose()?)
    }

    /// Adds to `parity` an episode of observations, noise and actions, in the reference's format.
    pub fn try_episode(&mut self, manifest: &Manifest, file: &str, bytes: &[u8]) -> Result<()> {
        try_episode(
            (&Reference::new(file, bytes)?, manifest),
            (&mut self.observer, &mut self.planner),
            &mut self.parity,
        )
    }
}
