//! The state behind one input of `remember`, and how each kind of it takes a step's output.

use super::bank::{Bank, Capacity, Consolidation};
use super::spec::MemorySpec;
use crate::graph::{Feed, Graph, Kept, MAX_ELEMENTS, Port};
use crate::wiring::{Earlier, Link};
use crate::{Error, Result};

pub(super) enum Store {
    /// A carry or a cache, which stays in the buffers of `remember`, behind this input.
    Kept(usize, Kept),
    Window {
        token: Link,
        bank: Bank,
    },
    Bank {
        token: Link,
        bank: Bank,
        summariser: Option<Box<(Graph, usize)>>,
    },
}

fn no_output(name: &str, graphs: &str) -> Error {
    Error::manifest("memory.output", format!("{graphs} has no output `{name}`"))
}

/// The output that fills a bank or a window, and that memory while it is empty.
fn tokens_of(
    givers: &Earlier<'_>,
    (reader, port): (&Graph, &Port),
    output: &str,
    capacity: Capacity,
) -> Result<(Link, Bank)> {
    let token = Link::find(givers, output).ok_or_else(|| no_output(output, "the bundle"))?;
    let &[1, width] = token.port(givers).shape.as_slice() else {
        let problem = format!("`{output}` must have the shape [1, width]");
        return Err(Error::manifest("memory.output", problem));
    };

    let shape = [(capacity.short + capacity.long) as i64, width];
    reader.expect_shape(port, &shape, "its [[memory]] entry")?;
    Ok((token, Bank::new(&port.name, capacity, width as usize)))
}

fn summariser(graph: Graph, group: u32, width: i64) -> Result<Box<(Graph, usize)>> {
    for port in &graph.inputs {
        if port.name != "tokens" {
            return Err(graph.unknown_input(port));
        }
        graph.expect_shape(port, &[group.into(), width], "memory.group")?;
    }
    let output = graph.expect_output("summary", &[1, width], "the bank")?;
    Ok(Box::new((graph, output)))
}

impl Store {
    /// `graphs` are those that run on a tick, of which `remember` is the last.
    pub fn new(
        spec: &MemorySpec,
        remember: &Graph,
        graphs: &Earlier<'_>,
        max_steps: u32,
        load: impl Fn(&str) -> Result<Graph>,
    ) -> Result<Self> {
        let (input, output) = spec.ends();
        let place =
            (remember.inputs.iter().position(|port| port.name == *input)).ok_or_else(|| {
                let problem = format!("{} has no input `{input}`", remember.file);
                Error::manifest("memory.input", problem)
            })?;
        let port = &remember.inputs[place];
        let own_output = || {
            let index = (remember.own_output(output)).ok_or(no_output(output, &remember.file))?;
            Ok::<_, Error>((index, remember.outputs[index].shape.clone()))
        };
        let origin = format!("its memory output `{output}`");

        match *spec {
            MemorySpec::Carry { .. } => {
                let (output, shape) = own_output()?;
                remember.expect_shape(port, &shape, &origin)?;
                Ok(Self::Kept(place, Kept::Carry { output }))
            }
            MemorySpec::Cache { .. } => {
                let (output, mut shape) = own_output()?;
                if shape.first() == Some(&1) {
                    shape[0] = -1;
                }
                remember.expect_shape(port, &shape, &origin)?;

                let rows = max_steps as usize;
                if port.len() * rows > MAX_ELEMENTS {
                    let problem = format!("a cache of {max_steps} rows would pass 4 GiB; lower it");
                    return Err(Error::manifest("timing.max_steps", problem));
                }
                Ok(Self::Kept(place, Kept::Cache { output, rows }))
            }
            MemorySpec::Window { length, .. } => {
                let capacity = Capacity {
                    short: length as usize,
                    long: 0,
                    group: 1,
                };
                let before = &graphs[..graphs.len() - 1];
                let (token, bank) = tokens_of(before, (remember, port), output, capacity)?;
                Ok(Self::Window { token, bank })
            }
            MemorySpec::Bank {
                short,
                long,
                group,
                ref summarise,
                ..
            } => {
                let capacity = Capacity {
                    short: short as usize,
                    long: long as usize,
                    group: group as usize,
                };
                let (token, bank) = tokens_of(graphs, (remember, port), output, capacity)?;
                let summariser = (summarise.as_ref())
                    .map(|file| summariser(load(file)?, group, port.shape[1]))
                    .transpose()?;
                Ok(Self::Bank {
                    token,
                    bank,
                    summariser,
                })
            }
        }
    }

    pub fn feed(&self) -> Feed<'_> {
        match self {
            Self::Kept(..) => unreachable!("the graph feeds what it keeps"),
            Self::Window { bank, .. } | Self::Bank { bank, .. } => Feed::Floats(&bank.tokens),
        }
    }

    /// A window shows the step's own token, so it takes that before `remember` runs.
    pub fn before_step(&mut self, earlier: &Earlier<'_>, tick: u32) {
        if let Self::Window { token, bank } = self {
            bank.slide(token.values(earlier), tick);
        }
    }

    pub fn after_step(&mut self, graphs: &Earlier<'_>, tick: u32) -> Result<Option<Consolidation>> {
        match self {
            Self::Kept(..) | Self::Window { .. } => Ok(None),
            Self::Bank {
                token,
                bank,
                summariser,
            } => bank.insert(token.values(graphs), tick, |group| {
                let Some((graph, output)) = summariser.as_deref_mut() else {
                    return Ok(group.to_vec());
                };
                graph.run(|_| Feed::Floats(group))?;
                Ok(graph.output(*output).to_vec())
            }),
        }
    }

    pub fn bank(&self) -> Option<&Bank> {
        match self {
            Self::Kept(..) => None,
            Self::Window { bank, .. } | Self::Bank { bank, .. } => Some(bank),
        }
    }

    pub fn clear(&mut self) {
        match self {
            Self::Kept(..) => {}
            Self::Window { bank, .. } | Self::Bank { bank, .. } => bank.clear(),
        }
    }

    /// The whole state, but of a cache only the rows from `since_step` on.
    pub fn values(&self, remember: &Graph, since_step: usize) -> Result<Vec<f32>> {
        match self {
            Self::Kept(input, _) => remember.kept_values(*input, since_step),
            Self::Window { bank, .. } | Self::Bank { bank, .. } => Ok(bank.tokens.clone()),
        }
    }
}
