//! A policy's memory: the `remember` graph, and the state that Rust keeps round it.

mod activity;
mod bank;
mod spec;
mod store;

pub use activity::Activity;
pub(crate) use bank::{Bank, Preference};
pub use bank::{Consolidation, Coverage, Merge};
pub(crate) use spec::MemorySpec;

use self::store::Store;
use crate::graph::{Feed, Graph, Kept, Port};
use crate::wiring::Link;
use crate::{Error, Manifest, Result, Tensor};

/// `instruct` and `encode`.
pub(crate) type Before<'a> = [Option<&'a Graph>; 2];

enum Source {
    Earlier(Link),
    Store(usize),
    Mask(usize),
}

pub(crate) struct Memory {
    pub graph: Graph,
    sources: Vec<Source>,
    stores: Vec<Store>,
    /// By store: some of a carry's values, from the last `activity`.
    samples: Vec<Vec<f32>>,
}

impl Memory {
    /// `load` gives any further graph that the memory needs.
    pub fn new(
        mut graph: Graph,
        before @ [instruct, encode]: Before<'_>,
        manifest: &Manifest,
        load: impl Fn(&str) -> Result<Graph>,
    ) -> Result<Self> {
        let graphs = [instruct, encode, Some(&graph)];
        let max_steps = manifest.timing.max_memory_steps();
        let stores = (manifest.memory.iter())
            .map(|spec| Store::new(spec, &graph, &graphs, max_steps, &load))
            .collect::<Result<Vec<_>>>()?;

        let entry = |input: &str| (manifest.memory.iter()).position(|spec| spec.ends().0 == input);
        let wire = |port: &Port| {
            if let Some(store) = entry(&port.name) {
                return Ok(Source::Store(store));
            }
            if let Some(store) = port.name.strip_suffix(".mask").and_then(entry)
                && let Store::Bank { bank, .. } = &stores[store]
            {
                graph.expect_shape(port, &[bank.mask.len() as i64], "its bank")?;
                return Ok(Source::Mask(store));
            }
            Link::feeding(&before, &graph, port).map(Source::Earlier)
        };

        let sources = graph.inputs.iter().map(wire).collect::<Result<_>>()?;

        for store in &stores {
            if let Store::Kept(input, kept) = *store {
                graph.keep(input, kept)?;
            }
        }
        Ok(Self {
            sources,
            graph,
            samples: vec![Vec::new(); stores.len()],
            stores,
        })
    }

    pub fn advance(
        &mut self,
        before @ [instruct, encode]: Before<'_>,
        tick: u32,
    ) -> Result<Vec<Consolidation>> {
        for store in &mut self.stores {
            store.before_step(&before, tick);
        }

        self.graph.run(|input| match self.sources[input] {
            Source::Earlier(link) => Feed::Floats(link.values(&before)),
            Source::Store(store) => self.stores[store].feed(),
            Source::Mask(store) => match &self.stores[store] {
                Store::Bank { bank, .. } => Feed::Floats(&bank.mask),
                _ => unreachable!("only a bank has a mask"),
            },
        })?;

        let graphs = [instruct, encode, Some(&self.graph)];
        (self.stores.iter_mut())
            .filter_map(|store| store.after_step(&graphs, tick).transpose())
            .collect()
    }

    pub fn reset(&mut self) {
        self.graph.forget();
        self.samples.iter_mut().for_each(Vec::clear);
        self.stores.iter_mut().for_each(Store::clear);
    }

    pub fn graphs(&mut self) -> impl Iterator<Item = &mut Graph> {
        let summarisers = self.stores.iter_mut().filter_map(|store| match store {
            Store::Bank { summariser, .. } => Some(&mut summariser.as_mut()?.0),
            _ => None,
        });
        summarisers.chain([&mut self.graph])
    }

    pub fn banks(&mut self) -> impl Iterator<Item = &mut Bank> {
        self.stores.iter_mut().filter_map(|store| match store {
            Store::Bank { bank, .. } => Some(bank),
            _ => None,
        })
    }

    pub fn activity(&mut self, steps: u32) -> Result<Activity> {
        let mut activity = Activity {
            banks: self.coverage(),
            ..Activity::default()
        };
        for (store, before) in self.stores.iter().zip(&mut self.samples) {
            match *store {
                Store::Kept(input, Kept::Carry { .. }) => {
                    let now = self.graph.sample_carry(input, activity::SAMPLED)?;
                    let name = self.graph.inputs[input].name.clone();
                    activity
                        .changes
                        .push((name, activity::change(before, &now)));
                    *before = now;
                }
                Store::Kept(_, Kept::Cache { rows, .. }) => {
                    activity.cache = Some([steps, rows as u32])
                }
                Store::Window { .. } | Store::Bank { .. } => {}
            }
        }
        Ok(activity)
    }

    pub fn coverage(&self) -> Vec<Coverage> {
        let banks = self.stores.iter().filter_map(Store::bank);
        banks.map(Bank::coverage).collect()
    }

    /// Each input that is a store, and that store's place.
    fn held(&self) -> impl Iterator<Item = (&Port, usize)> {
        (self.graph.inputs.iter().zip(&self.sources)).filter_map(|(port, source)| match *source {
            Source::Store(store) => Some((port, store)),
            _ => None,
        })
    }

    /// All state in the order of the inputs, but of a cache only the rows from `since_step` on.
    pub fn tensors(&self, since_step: usize) -> Result<Vec<Tensor>> {
        let tensor = |(port, store): (&Port, usize)| {
            Ok(Tensor::new(
                port,
                self.stores[store].values(&self.graph, since_step)?,
            ))
        };
        self.held().map(tensor).collect()
    }

    /// Goes `steps` on, by the values of `tensors` that were taken then.
    pub fn restore(&mut self, mut values: &[f32], steps: usize, banks: &[Coverage]) -> Result<()> {
        let lengths: Vec<_> = (self.held())
            .map(|(port, store)| (store, port.len() * if port.grows() { steps } else { 1 }))
            .collect();
        if values.len() != lengths.iter().map(|(_, length)| length).sum::<usize>() {
            return Err(Error::Input("the snapshot does not fit this memory".into()));
        }

        for (store, length) in lengths {
            let own = values.split_off(..length).expect("the lengths add up");
            match &mut self.stores[store] {
                Store::Kept(input, _) => self.graph.restore(*input, own)?,
                Store::Window { bank, .. } | Store::Bank { bank, .. } => {
                    bank.restore(own, banks)?
                }
            }
        }
        self.graph.skip(steps);
        Ok(())
    }
}
