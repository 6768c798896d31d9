//! The back ends, and the execution providers of ONNX Runtime behind each.

use std::path::Path;

use ort::ep::{self, ArbitrarilyConfigurableExecutionProvider, ExecutionProviderDispatch};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::{Error, Precision, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Cpu,
    Openvino,
    Cuda,
    Tensorrt,
}

/// What a back end must know of one graph.
pub(crate) struct Demands<'a> {
    pub threads: usize,
    pub precision: Precision,
    /// False if the graph reads a cache.
    pub fixed_shapes: bool,
    /// As a CUDA graph, which needs fixed shapes and every operator on one provider.
    pub captured: bool,
    /// A folder for this graph's compiled engine alone.
    pub engine: &'a Path,
}

impl Backend {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Openvino, Self::Cuda, Self::Tensorrt];

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Tensorrt)
    }

    pub(crate) fn list(backends: &[Self]) -> String {
        let names: Vec<_> = backends.iter().map(|name| format!("`{name}`")).collect();
        names.join(" or ")
    }

    /// Refuses a precision that this back end has no operators for, or would not compute in.
    pub(crate) fn check(self, precision: Precision) -> Result<()> {
        let able: &[_] = match precision {
            Precision::F32 | Precision::Fp16 => &Self::ALL,
            Precision::Bf16 => &[Self::Openvino, Self::Tensorrt],
            Precision::Int8 => &[Self::Cpu],
        };
        let problem = if !able.contains(&self) {
            format!("use {}, or export another precision", Self::list(able))
        } else if self == Self::Openvino && !cpu_computes_in(precision) {
            format!("this CPU has no {precision} arithmetic, so use the bundle in f32 or int8")
        } else {
            return Ok(());
        };
        Err(Error::Input(format!(
            "the back end `{self}` cannot run a bundle in {precision}; {problem}"
        )))
    }

    /// What runs a graph that reads a cache. The two compilers would compile it for each length.
    pub(crate) fn for_caches(self) -> Self {
        match self {
            Self::Cpu | Self::Openvino => Self::Cpu,
            Self::Cuda | Self::Tensorrt => Self::Cuda,
        }
    }

    /// ONNX Runtime's name for the provider that must run a graph's products.
    pub(crate) fn provider(self) -> &'static str {
        match self {
            Self::Cpu => "CPUExecutionProvider",
            Self::Openvino => "OpenVINOExecutionProvider",
            Self::Tensorrt => "TensorrtExecutionProvider",
            Self::Cuda => "CUDAExecutionProvider",
        }
    }

    /// In order of preference. ONNX Runtime would pass over one that fails, so each is an error.
    pub(crate) fn providers(self, graph: &Demands<'_>) -> Vec<ExecutionProviderDispatch> {
        let providers = match self {
            Self::Cpu => Vec::new(),
            Self::Openvino => vec![openvino(graph)],
            Self::Tensorrt => vec![tensorrt(graph), cuda(false)],
            Self::Cuda => vec![cuda(graph.captured)],
        };
        (providers.into_iter())
            .map(ExecutionProviderDispatch::error_on_failure)
            .collect()
    }
}

/// Without the instructions, OpenVINO would compute in f32 and not say so.
fn cpu_computes_in(precision: Precision) -> bool {
    match precision {
        #[cfg(target_arch = "x86_64")]
        Precision::Bf16 => is_x86_feature_detected!("avx512bf16"),
        #[cfg(target_arch = "x86_64")]
        Precision::Fp16 => is_x86_feature_detected!("avx512fp16"),
        other => other == Precision::F32,
    }
}

fn openvino(graph: &Demands<'_>) -> ExecutionProviderDispatch {
    // Unless told, OpenVINO computes in bf16 wherever the processor has it, and pins its threads.
    let precision = match graph.precision {
        Precision::Bf16 => "bf16",
        Precision::Fp16 => "f16",
        Precision::F32 | Precision::Int8 => "f32",
    };
    let config = serde_json::json!({"CPU": {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": graph.threads.to_string(),
        "ENABLE_CPU_PINNING": "NO",
    }});
    ep::OpenVINO::default()
        .with_device_type("CPU")
        .with_arbitrary_config("load_config", config.to_string())
        .build()
}

fn cuda(captured: bool) -> ExecutionProviderDispatch {
    // TF32 has ten bits, and a timed search could choose another algorithm on each start.
    ep::CUDA::default()
        .with_tf32(false)
        .with_conv_algorithm_search(ep::cuda::ConvAlgorithmSearch::Heuristic)
        .with_cuda_graph(captured)
        .build()
}

fn tensorrt(graph: &Demands<'_>) -> ExecutionProviderDispatch {
    let reduced = graph.precision != Precision::F32;
    ep::TensorRT::default()
        .with_fp16(graph.precision == Precision::Fp16)
        .with_bf16(graph.precision == Precision::Bf16)
        .with_layer_norm_fp32_fallback(reduced)
        .with_cuda_graph(graph.captured)
        .with_engine_cache(true)
        .with_engine_cache_path(graph.engine.display())
        .build()
}

impl std::fmt::Display for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl std::str::FromStr for Backend {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> std::result::Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}
