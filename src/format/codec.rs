//! Compression of whole files, known from their names.

use std::io::Read;

use crate::error::Result;
use crate::store::FileInfo;

/// About how much larger text is than its archive.
const EXPANSION: f64 = 5.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
}

impl Codec {
    pub(super) fn of(file: &FileInfo) -> Option<Self> {
        match file.url.name().rsplit_once('.')?.1.to_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            "bz2" => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// Decodes every member of a concatenated archive.
    pub(super) fn decode(self, archive: impl Read + 'static) -> Result<Box<dyn Read>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(archive)),
            Self::Zstd => Box::new(zstd::Decoder::new(archive)?),
            Self::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(archive)),
        })
    }
}

/// About how many bytes of text a byte of these files holds.
pub(super) fn expansion(files: &[FileInfo]) -> f64 {
    let decoded = |file: &FileInfo| file.size as f64 * Codec::of(file).map_or(1.0, |_| EXPANSION);
    files.iter().map(decoded).sum::<f64>() / files.iter().map(|file| file.size).sum::<u64>().max(1) as f64
}
