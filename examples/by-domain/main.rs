//! A partitioner that puts all the pages of a domain in one part file.

use bucketmill::{Components, Partitioner};

#[derive(Clone)]
struct Domain;

impl Partitioner for Domain {
    type Key = String;

    fn partition(&self, url: String, partitions: u32) -> u32 {
        let domain = url.split('/').nth(2).unwrap_or_default();
        // The standard library's hashers may differ between builds, and workers must agree.
        domain.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % partitions
    }
}

fn main() -> std::process::ExitCode {
    bucketmill::main(Components::new().partitioner("domain", Domain))
}
