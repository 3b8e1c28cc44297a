//! The inner loops, each on seeded data: `cargo bench`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, StringViewArray};
use bucketmill::kernels;
use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

/// Numbers below `limit`, of which the small ones are frequent, as the ranks of words are.
fn skewed(count: usize, limit: f64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| limit.powf(random.f64()) as u64)
}

fn column(kind: &str, values: impl Iterator<Item = u64>) -> ArrayRef {
    match kind {
        "integer" => Arc::new(Int64Array::from_iter_values(values.map(|value| value as i64))),
        "word" => Arc::new(StringViewArray::from_iter_values(values.map(|value| format!("{value:x}")))),
        _ => Arc::new(StringViewArray::from_iter_values(
            values.map(|value| format!("https://shop.example/items/{value}")),
        )),
    }
}

/// With `checked`, Arrow validates the words, as it would without `unsafe`.
#[divan::bench(args = ["unchecked", "checked"])]
fn split_words(bencher: Bencher, mode: &str) {
    let words: Vec<String> = skewed(36_000, 1e9).map(|rank| format!("{rank:x}")).collect();
    let lines = StringViewArray::from_iter_values(words.chunks(12).map(|line| line.join(" ")));
    bencher.counter(ItemsCount::new(words.len())).bench(|| {
        let words = bucketmill::split_words(&lines);
        if mode == "checked" {
            words.to_data().validate_full().unwrap();
        }
        words
    });
}

#[divan::bench(args = ["plain", "quoted"])]
fn scan_csv(bencher: Bencher, style: &str) {
    let quote = if style == "quoted" { "\"" } else { "" };
    let text: String = skewed(5000, 1e9)
        .map(|value| format!("{value},{quote}item {value:x}{quote},2026-01-01,{quote}some text{quote},1.5\n"))
        .collect();
    bencher.counter(BytesCount::of_str(&text)).bench(|| kernels::count_csv_records(text.as_bytes()));
}

#[divan::bench(args = ["integer", "word", "url"], sample_count = 5)]
fn group(bencher: Bencher, kind: &str) {
    let key = column(kind, skewed(8_000_000, 2e6));
    bencher.counter(ItemsCount::new(key.len())).bench(|| kernels::count_groups(key.clone()).unwrap());
}

#[divan::bench(args = ["integer", "word", "url"])]
fn sort(bencher: Bencher, kind: &str) {
    let mut random = fastrand::Rng::with_seed(1);
    let key = column(kind, (0..50_000).map(|_| random.u64(..1 << 40)));
    bencher.counter(ItemsCount::new(key.len())).bench(|| kernels::sort(key.clone()).unwrap());
}
