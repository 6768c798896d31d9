//! A bundle's files, in a folder or built into the binary. Each is checked against its hash.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, include_dir};
use sha2::{Digest, Sha256};

use crate::{Error, Manifest, Result};

const MANIFEST: &str = "policy.toml";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/demo");

#[derive(Clone, Debug)]
enum Source {
    Folder(PathBuf),
    BuiltIn(&'static Dir<'static>),
}

#[derive(Clone, Debug)]
pub struct Bundle {
    source: Source,
    pub manifest: Manifest,
    /// SHA-256 of the manifest's content, which holds the hash of every other file. Spacing,
    /// comments and line ends do not change it.
    pub hash: String,
    /// `[sampler]` as it is written.
    pub(crate) sampler_keys: toml::Table,
}

/// A graph whose files have been checked.
pub(crate) struct Model<'a> {
    pub graph: Stored,
    pub weights: Vec<(&'a str, Arc<[u8]>)>,
    /// The size of both.
    pub bytes: u64,
}

pub(crate) enum Stored {
    /// With the file's state before it was hashed. ONNX Runtime reads it piece by piece, so the
    /// weights are never in memory twice.
    File(PathBuf, Metadata),
    BuiltIn(&'static [u8]),
}

fn find_inside(folder: &Path, file: &str) -> io::Result<Stored> {
    let path = folder.join(file).canonicalize()?;
    if !path.starts_with(folder.canonicalize()?) {
        let problem = "it is a link that leaves the bundle's folder; copy the file in";
        return Err(io::Error::other(problem));
    }
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }

    if file == MANIFEST && metadata.len() > MAX_MANIFEST_BYTES {
        return Err(io::Error::other("a manifest may have at most 1 MiB"));
    }
    Ok(Stored::File(path, metadata))
}

impl Stored {
    fn len(&self) -> u64 {
        match self {
            Self::File(_, metadata) => metadata.len(),
            Self::BuiltIn(bytes) => bytes.len() as u64,
        }
    }

    fn open(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(match self {
            Self::File(path, _) => Box::new(BufReader::with_capacity(1 << 18, File::open(path)?)),
            Self::BuiltIn(bytes) => Box::new(*bytes),
        })
    }

    /// Reads straight into the buffer that ONNX Runtime is given: weights may be gigabytes.
    fn read(&self) -> io::Result<Arc<[u8]>> {
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, self.len() as usize).collect();
        self.open()?.read_exact(Arc::make_mut(&mut bytes))?;
        Ok(bytes)
    }

    fn hash(&self) -> io::Result<Sha256> {
        let (mut reader, mut hash) = (self.open()?, Sha256::new());
        while let piece @ [_, ..] = reader.fill_buf()? {
            hash.update(piece);
            let length = piece.len();
            reader.consume(length);
        }
        Ok(hash)
    }
}

impl Model<'_> {
    /// Call it after the graph was read, which is some time after it was hashed.
    pub fn check_unchanged(&self) -> Result<()> {
        let state = |file: &Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        match &self.graph {
            Stored::File(path, before)
                if !path
                    .metadata()
                    .is_ok_and(|now| state(&now) == state(before)) =>
            {
                Err(Error::Input(format!(
                    "{} changed while it was being loaded; load the bundle again",
                    path.display()
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Source {
    /// Finds a file and applies `read` to it. An error names its path.
    fn with<T>(&self, file: &str, read: impl FnOnce(Stored) -> io::Result<T>) -> Result<T> {
        let (path, stored) = match self {
            Self::Folder(folder) => (folder.join(file), find_inside(folder, file)),
            Self::BuiltIn(folder) => {
                let path = folder.path().join(file);
                let stored = folder
                    .get_file(&path)
                    .map(|file| Stored::BuiltIn(file.contents()));
                (path, stored.ok_or(ErrorKind::NotFound.into()))
            }
        };

        stored.and_then(read).map_err(|cause| Error::Read {
            path: path.display().to_string(),
            cause,
        })
    }

    fn read(&self, file: &str) -> Result<Arc<[u8]>> {
        self.with(file, |stored| stored.read())
    }
}

impl Bundle {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::from_source(Source::Folder(folder.to_owned()))
    }

    /// The demo bundle of this name, such as `recat-recall`.
    pub fn built_in(name: &str) -> Result<Self> {
        let folder = BUILT_IN.get_dir(name).ok_or_else(|| {
            let names: Vec<_> = BUILT_IN
                .dirs()
                .map(|folder| folder.path().to_string_lossy())
                .collect();
            Error::Input(format!(
                "no bundle `{name}` is built in; give a folder of your own, or use {}",
                names.join(", ")
            ))
        })?;
        Self::from_source(Source::BuiltIn(folder))
    }

    fn from_source(source: Source) -> Result<Self> {
        let bytes = source.read(MANIFEST)?;
        let text = str::from_utf8(&bytes).map_err(|error| Error::file(MANIFEST, error))?;
        let manifest = Manifest::parse(text)?;

        let table: toml::Table = toml::from_str(text)?;
        let mut content = serde_json::json!(table);
        content.sort_all_objects();

        Ok(Self {
            source,
            manifest,
            sampler_keys: table["sampler"].as_table().cloned().unwrap_or_default(),
            hash: hex::encode(Sha256::digest(content.to_string())),
        })
    }

    /// Where the bundle lies; `None` if it is built in.
    pub fn folder(&self) -> Option<&Path> {
        match &self.source {
            Source::Folder(folder) => Some(folder),
            Source::BuiltIn(_) => None,
        }
    }

    /// The name and content of each file, the manifest last.
    pub fn files(&self) -> impl Iterator<Item = (&str, Result<Arc<[u8]>>)> {
        (self
            .manifest
            .files
            .keys()
            .map(String::as_str)
            .chain([MANIFEST]))
        .map(|file| (file, self.source.read(file)))
    }

    /// The size of the files that can be found.
    pub fn bytes(&self) -> u64 {
        (self.manifest.files.keys())
            .filter_map(|file| self.source.with(file, |stored| Ok(stored.len())).ok())
            .sum()
    }

    /// Refuses a bundle that would run the machine out of memory, and so end a daemon that loads
    /// it. A file and ONNX Runtime's copy of it are there at once.
    pub(crate) fn check_room(&self) -> Result<()> {
        let needed = 2.0 * self.bytes() as f64 / 1e9;

        let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let available = memory.lines().find_map(|line| {
            let kibibytes = line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?;
            Some(kibibytes.trim().parse::<f64>().ok()? * 1024.0 / 1e9)
        });
        match available {
            Some(available) if available < needed => Err(Error::Input(format!(
                "loading takes twice the bundle's size, {needed:.1} GB, and {available:.1} GB of \
                 memory is available; free some"
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn read(&self, file: &str) -> Result<Arc<[u8]>> {
        let expected = self.expected_hash(file)?;
        let bytes = self.source.read(file)?;
        check_hash(file, Sha256::new_with_prefix(&bytes), expected).and(Ok(bytes))
    }

    pub(crate) fn model(&self, file: &str) -> Result<Model<'_>> {
        let expected = self.expected_hash(file)?;
        let (hash, graph) = (self.source).with(file, |stored| Ok((stored.hash()?, stored)))?;
        check_hash(file, hash, expected)?;

        let weights = (self.manifest.weights.get(file).into_iter().flatten())
            .map(|name| Ok((name.as_str(), self.read(name)?)))
            .collect::<Result<Vec<_>>>()?;
        let external: usize = weights.iter().map(|(_, bytes)| bytes.len()).sum();
        Ok(Model {
            bytes: graph.len() + external as u64,
            graph,
            weights,
        })
    }

    fn expected_hash(&self, file: &str) -> Result<&str> {
        let missing = || Error::manifest("files", format!("has no SHA-256 for `{file}`; add it"));
        Ok(self.manifest.files.get(file).ok_or_else(missing)?)
    }
}

fn check_hash(file: &str, hash: Sha256, expected: &str) -> Result<()> {
    if hex::encode(hash.finalize()).eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    let problem = "was altered or cut short: its SHA-256 is not the one in policy.toml";
    Err(Error::file(file, problem))
}
