//! Runs each job in `examples`.

use crate::sandbox::{Sandbox, project};

fn run(example: &str) -> Vec<String> {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(project("examples"), sandbox.path("examples")).unwrap();
    sandbox.bucketmill(&format!("run examples/{example} --output out")).succeeds();
    sandbox.rows("out")
}

#[test]
fn word_count() {
    assert_eq!(run("wordcount/job.toml")[..4], ["the,12", "wheel,4", "and,3", "bucket,3"]);
}
