//! An episode's instruction: its tokens, and the graph that encodes them once.

use ort::value::TensorElementType;
use serde::Deserialize;
use tokenizers::{EncodeOptions, Override, Tokenizer};

use crate::graph::{Feed, Graph};
use crate::manifest::require;
use crate::{Bundle, Error, Result};

const MAX_TOKENS: usize = 512;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LanguageSpec {
    tokenizer: String,
    length: usize,
    #[serde(default)]
    pad: u32,
    unknown: Option<u32>,
}

impl LanguageSpec {
    pub fn check(&self) -> Result<()> {
        let problem = format!("must be from 1 to {MAX_TOKENS}");
        let fits = (1..=MAX_TOKENS).contains(&self.length);
        require(fits, "language.length", problem)
    }
}

pub(crate) struct Language {
    pub graph: Graph,
    spec: LanguageSpec,
    tokenizer: Tokenizer,
    reads_tokens: Vec<bool>,
    /// Those of the last instruction, padded.
    pub tokens: Vec<i64>,
}

impl Language {
    pub fn new(bundle: &Bundle, spec: &LanguageSpec, graph: Graph) -> Result<Self> {
        let shape = [1, spec.length as i64];
        let reads_tokens = graph.inputs.iter().map(|port| {
            let element = match port.name.as_str() {
                "tokens" => TensorElementType::Int64,
                "mask" => TensorElementType::Float32,
                _ => return Err(graph.unknown_input(port)),
            };
            graph.expect(port, element, &shape, "language.length")?;
            Ok(port.name == "tokens")
        });

        Ok(Self {
            reads_tokens: reads_tokens.collect::<Result<_>>()?,
            tokenizer: tokenizers::from_bytes(&bundle.read(&spec.tokenizer)?)
                .map_err(|error| Error::file(&spec.tokenizer, error))?,
            spec: spec.clone(),
            graph,
            tokens: Vec::new(),
        })
    }

    /// Whatever padding or truncation the tokenizer's file asks for is left out.
    fn tokenise(&self, text: &str) -> Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        let encodings = (self.tokenizer.encode(text, &options).wait())
            .map_err(|error| Error::Input(format!("cannot tokenise the instruction: {error}")))?;
        Ok(encodings[0].ids().to_vec())
    }

    pub fn instruct(&mut self, text: &str) -> Result<()> {
        let (ids, length) = (self.tokenise(text)?, self.spec.length);
        if text.trim().is_empty() || ids == self.tokenise("")? {
            return Err(Error::Input(
                "this policy needs an instruction; give one".into(),
            ));
        }
        if ids.len() > length {
            return Err(Error::Input(format!(
                "the instruction has {} tokens, and the policy reads at most {length}; shorten it",
                ids.len()
            )));
        }

        let unknown = |ids: &[u32]| self.spec.unknown.is_some_and(|id| ids.contains(&id));
        if unknown(&ids) {
            let word = (text.split_whitespace())
                .find(|word| self.tokenise(word).is_ok_and(|ids| unknown(&ids)));
            return Err(Error::Input(format!(
                "the policy's tokenizer cannot spell {:?}; reword the instruction",
                word.unwrap_or(text)
            )));
        }

        let mask: Vec<_> = (0..length).map(|at| f32::from(at < ids.len())).collect();
        self.tokens = ids.into_iter().map(i64::from).collect();
        self.tokens.resize(length, self.spec.pad.into());
        self.graph.run(|input| match self.reads_tokens[input] {
            true => Feed::Integers(&self.tokens),
            false => Feed::Floats(&mask),
        })
    }
}
