//! The `bucketmill` command.

#[global_allocator]
static ALLOCATOR: bucketmill::Allocator = bucketmill::Allocator;

fn main() -> std::process::ExitCode {
    bucketmill::main(bucketmill::Components::new())
}
