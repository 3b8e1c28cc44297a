//! Seeded checks of the kernels against Arrow's plain comparator.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    StringViewArray, StructArray, UInt32Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, concat_batches};
use arrow::datatypes::{DataType, Field, Float64Type, UInt32Type};
use fastrand::Rng;

use super::buffer::{BufferLimits, Layout, MapBuffer};
use super::fetch::{FetchLimits, Fetcher};
use super::group::first_of_each;
use super::key::Keys;
use super::order::{RowOrder, SortColumn};
use super::partition::{HashPartitioner, Partitioner, RangePartitioner};
use super::sorter::{SortLimits, Sorter};
use super::spill::{Price, SpillFolder};
use super::table::GroupTable;
use crate::columns::gather::{take, take_rows};
use crate::columns::pieces::join_pieces;
use crate::columns::{cast, conform, slices, stored_schema, stored_type};
use crate::context::Context;
use crate::counters::Counter;
use crate::error::{ErrorKind, Lesson};
use crate::store::testing::Scratch;

const FETCH: FetchLimits = FetchLimits { bytes: 1 << 14, requests: 3 };

fn column(random: &mut Rng, rows: usize) -> ArrayRef {
    let (kind, null_rate) = (random.usize(..10), [0, 5][random.usize(..2)]);
    let integers = [i64::MIN, -1, 0, 1, 255, 256, 1 << 40, i64::MAX - 1, i64::MAX];
    let floats = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN, -f64::NAN];
    let pieces = ["", "\0", "a", "é", "seven77", "a prefix that many strings share"];
    let picks: Vec<Option<usize>> =
        (0..rows).map(|_| (random.usize(..20) >= null_rate).then(|| random.usize(..9 * 6 * 6))).collect();
    let each = || picks.iter().copied();
    let strings =
        || each().map(|pick| pick.map(|pick| [pieces[pick % 6], pieces[pick / 6 % 6], pieces[pick / 54]].concat()));
    let small = Int32Array::from_iter(each().map(|pick| pick.map(|pick| pick as i32 - 100)));
    match kind {
        0 => Arc::new(Int64Array::from_iter(each().map(|pick| pick.map(|pick| integers[pick % 9])))),
        1 => Arc::new(Float64Array::from_iter(each().map(|pick| pick.map(|pick| floats[pick % 9])))),
        2 => Arc::new(StringArray::from_iter(strings())),
        3 => Arc::new(StringViewArray::from_iter(strings())),
        4 => {
            let items = |pick: usize| (0..pick % 3).map(move |item| floats.get((pick >> item) % 10).copied());
            Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(each().map(|pick| pick.map(items))))
        }
        5 => Arc::new(small),
        _ => cast(
            &small,
            &[DataType::Boolean, DataType::Date32, DataType::Float32, DataType::Decimal128(20, 2)][kind - 6],
        )
        .unwrap(),
    }
}

/// Random key columns, then the row number, sliced so that no column starts at its buffer's start.
fn table(seed: u64, rows: usize) -> (RecordBatch, RowOrder) {
    let mut random = Rng::with_seed(seed);
    let keys = random.usize(1..4);
    let mut columns: Vec<_> =
        (0..keys).map(|index| (format!("k{index}"), column(&mut random, rows + 1), true)).collect();
    columns.push((
        "row".into(),
        Arc::new(UInt32Array::from_iter_values((0..=rows as u32).map(|row| row.wrapping_sub(1)))),
        true,
    ));
    let mut options = || SortOptions { descending: random.bool(), nulls_first: random.bool() };
    let order = RowOrder::by((0..keys).map(|index| SortColumn { index, options: options() }).collect());
    (RecordBatch::try_from_iter_with_nullable(columns).unwrap().slice(1, rows), order)
}

fn plainly_sorted(batch: &RecordBatch, order: &RowOrder) -> Vec<u32> {
    let compare = order.comparator(batch, order, batch).unwrap();
    let mut rows: Vec<u32> = (0..batch.num_rows() as u32).collect();
    rows.sort_by(|a, b| compare(*a as usize, *b as usize));
    rows
}

fn row_numbers(batch: &RecordBatch) -> Vec<u32> {
    batch["row"].as_primitive::<UInt32Type>().values().to_vec()
}

fn stored(batch: &RecordBatch) -> RecordBatch {
    conform(&stored_schema(&batch.schema()), batch.columns(), batch.num_rows()).unwrap()
}

#[test]
fn sorting_by_digits_equals_a_stable_sort() {
    for seed in 0..300 {
        let (batch, order) = table(seed, seed as usize * if seed % 5 == 0 { 20 } else { 2 });
        assert_eq!(order.sort(&batch).unwrap(), plainly_sorted(&batch, &order), "seed {seed}");
    }
}

#[test]
fn grouping_by_hash_keeps_the_rows_that_a_sort_would() {
    for seed in 0..100 {
        let (batch, order) = table(seed, seed as usize * 30);
        let key = RowOrder::by(order.columns[..seed as usize % (order.columns.len() + 1)].to_vec());
        let (most, compare) = ([1, 3, u64::MAX][seed as usize % 3], key.comparator(&batch, &key, &batch).unwrap());
        let sorted = plainly_sorted(&batch, &order);
        let groups = sorted.chunk_by(|a, b| compare(*a as usize, *b as usize).is_eq());
        let mut expected: Vec<Vec<u32>> = groups.map(|rows| rows[..rows.len().min(most as usize)].to_vec()).collect();

        let mut found = Vec::<Vec<u32>>::new();
        for sorted in first_of_each(&key, &order, most, slices(&stored(&batch), 700).collect()).unwrap() {
            let sorted = sorted.unwrap();
            for (rows, is_new) in sorted.groups() {
                found.extend(is_new.then(Vec::new));
                found.last_mut().unwrap().extend(&row_numbers(&sorted.rows)[rows]);
            }
        }
        expected.sort();
        found.sort();
        assert!(found == expected, "seed {seed}");
    }
}

#[test]
fn taking_and_joining_rows_equal_arrows_kernels() {
    for seed in 0..200 {
        let (flat, _) = table(seed, 500);
        let nulls = Some(NullBuffer::from_iter((0..500).map(|row| row % 7 != 0)));
        let members = Arc::new(StructArray::new(flat.schema().fields().clone(), flat.columns().to_vec(), nulls));
        let item = Arc::new(Field::new_list_field(members.data_type().clone(), true));
        let lengths = OffsetBuffer::from_lengths((0..500).map(|row| [0, 2, 1, 1][row % 4]));
        let lists = Arc::new(ListArray::new(item, lengths, members.clone(), members.nulls().cloned()));
        let mut random = Rng::with_seed(seed);
        for column in flat.columns().iter().cloned().chain([members as ArrayRef, lists]) {
            let (column, stored) = (column.slice(3, 490), stored_type(column.data_type()));
            let runs: Vec<_> = (0..9).map(|_| random.usize(..450)).map(|it| it..it + it % 40).collect();
            let rows: UInt32Array = runs.iter().cloned().flatten().map(|row| row as u32).collect();
            let expected = cast(&arrow::compute::take(&column, &rows, None).unwrap(), &stored).unwrap();
            let data = cast(&column, &stored).unwrap().to_data();
            let pieces: Vec<_> = runs.into_iter().map(|run| (&data, run)).collect();
            for found in [take(&column, &rows).unwrap(), join_pieces(&pieces).unwrap()] {
                found.to_data().validate_full().unwrap();
                assert!(found == expected.clone(), "seed {seed}");
            }
        }
    }
}

#[test]
fn rows_share_a_group_and_a_partition_exactly_when_their_keys_are_equal() {
    for seed in 0..100 {
        let (batch, key) = table(seed, 2000);
        let (mut table, mut keys, mut groups) = (GroupTable::default(), Keys::default(), Vec::new());
        for slice in slices(&batch, 700) {
            let mut of_slice = Vec::new();
            keys.encode(&key.arrays(&slice), slice.num_rows()).unwrap();
            table.assign(&keys, &mut of_slice, &mut Vec::new());
            groups.extend(of_slice);
        }
        let sample = stored(&batch.project(&Vec::from_iter(0..key.columns.len())).unwrap().slice(0, 200));
        let ranges =
            RangePartitioner::new(key.clone(), RangePartitioner::boundaries(&key, &sample, 16).unwrap()).unwrap();
        let hashes = HashPartitioner(key.clone());
        let (by_range, by_hash) = (ranges.assign(&batch, 16).unwrap(), hashes.assign(&batch, 16).unwrap());
        assert_eq!(
            (&by_range, &by_hash),
            (&ranges.assign(&stored(&batch), 16).unwrap(), &hashes.assign(&stored(&batch), 16).unwrap())
        );

        let (compare, mut distinct) = (key.comparator(&batch, &key, &batch).unwrap(), 1);
        for pair in plainly_sorted(&batch, &key).windows(2) {
            let (a, b) = (pair[0] as usize, pair[1] as usize);
            let is_same = compare(a, b).is_eq();
            distinct += usize::from(!is_same);
            assert_eq!(groups[a] == groups[b], is_same, "seed {seed}");
            assert!(
                by_range[a] <= by_range[b] && (!is_same || (by_range[a], by_hash[a]) == (by_range[b], by_hash[b])),
                "seed {seed}"
            );
        }
        assert_eq!(table.len(), distinct, "seed {seed}");
    }
}

#[test]
fn a_tiny_key_is_the_same_whatever_stands_beside_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let (letters, bits) = (random.usize(..6), random.u32(..40));
        let texts = Vec::from_iter((0..300).map(|_| Some("\0ab\0cd"[random.usize(..=letters)..letters].to_owned())));
        let numbers = Vec::from_iter((0..300).map(|_| Some(random.i64(0..1 << bits))));
        // A last row of nulls sends the whole batch the general way.
        let [tiny, general] = [300, 301].map(|rows| {
            let texts = StringViewArray::from_iter(texts.iter().cloned().chain([None]).take(rows));
            let numbers = Int64Array::from_iter(numbers.iter().copied().chain([None]).take(rows));
            let mut keys = Keys::default();
            keys.encode(&[Arc::new(texts), Arc::new(numbers)], rows).unwrap();
            keys.words
        });
        assert_eq!(tiny, general[..300]);
    }
}

#[test]
fn the_hash_is_fixed() {
    let text: ArrayRef = Arc::new(StringArray::from(vec![Some("word"), Some("a key of more than 15 bytes"), None]));
    let number: ArrayRef = Arc::new(Int32Array::from(vec![Some(258), Some(-1), None]));
    let hashes = |columns: &[ArrayRef]| {
        let mut keys = Keys::default();
        keys.encode(columns, 3).unwrap();
        keys.hashes().map(|hash| format!("{hash:016x}")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(hashes(std::slice::from_ref(&text)), "f40d640dce93479f 0afe37d353072ac9 32e2a65ae8f7ddeb");
    assert_eq!(hashes(std::slice::from_ref(&number)), "494fbfab8b450bbf 4ebc5963cf712351 32e2a65ae8f7ddeb");
    assert_eq!(hashes(&[text, number]), "df57a2eb6914f0f6 fb5e8904f64a4556 63624f2d66d71d94");
}

#[test]
fn a_sort_that_spills_equals_one_that_fits() {
    let scratch = Scratch::new();
    for seed in 0..12 {
        let (batch, order) = table(seed, [3000, 20_000][seed as usize / 11]);
        let folder = SpillFolder::new(&scratch.store, scratch.folder.clone(), None, Price::Cheap, &Context::default());
        let mut sorter =
            Sorter::new(&order, &folder, SortLimits { bytes: batch.num_rows() * 3, merge_factor: 3, fetch: FETCH });
        slices(&stored(&batch), 100).for_each(|slice| sorter.push(slice).unwrap());
        let rows: Vec<u32> = sorter.finish().unwrap().flat_map(|sorted| row_numbers(&sorted.unwrap())).collect();
        assert!(rows == plainly_sorted(&batch, &order), "seed {seed}");
        assert!(folder.context.counters().engine(Counter::Spills) > 5);
        assert_eq!(scratch.wait(scratch.store.list(&scratch.folder)).unwrap(), []);
    }
}

#[test]
fn a_sort_that_is_cut_into_ranges_equals_a_plain_one() {
    for seed in 0..6 {
        let (narrow, order) = table(seed, 5000);
        let wide: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(4000); 5000]));
        let columns = stored(&narrow).columns().iter().cloned().chain([wide]).collect::<Vec<_>>();
        let batch = RecordBatch::try_from_iter(crate::columns::names(narrow.schema_ref()).chain(["wide"]).zip(columns))
            .unwrap();
        let sorted = super::sorter::sort_batches(&order, slices(&batch, 700).collect()).unwrap();
        assert!(sorted.flat_map(|rows| row_numbers(&rows.unwrap())).eq(plainly_sorted(&narrow, &order)), "seed {seed}");
    }
}

#[test]
fn spills_keep_every_row_in_order_and_damage_is_noticed() {
    let scratch = Scratch::new();
    for seed in 0..12 {
        let (batch, key) = table(seed, 3000);
        let (partitioner, schema) = (Arc::new(HashPartitioner(key)), stored_schema(&batch.schema()));
        let folder = SpillFolder::new(
            &scratch.store,
            scratch.folder.join(seed),
            Some(arrow::ipc::CompressionType::LZ4_FRAME),
            Price::Cheap,
            &Context::default(),
        );
        let limits = BufferLimits {
            spill_threshold: 4000,
            combiner_threshold: 4000,
            merge_factor: [2, 1000][seed as usize % 2],
            merge_bytes: 1 << 20,
            fetch: FETCH,
        };
        let mut buffer =
            MapBuffer::new(&folder, schema.clone(), Layout::Partitioned(partitioner.clone(), 5), None, limits).unwrap();
        slices(&batch, 150).for_each(|slice| buffer.push(slice).unwrap());
        let spills = buffer.finish().unwrap();
        assert_eq!(spills.len() <= 2, limits.merge_factor == 2);

        let assigned = partitioner.assign(&batch, 5).unwrap();
        let mut fetcher = Fetcher::new(&scratch.store, &spills, (0..5).map(|unit| unit..unit + 1).collect(), FETCH);
        for partition in 0..5 {
            let blocks: Vec<_> =
                std::iter::from_fn(|| fetcher.next(partition as usize).unwrap()).map(|(_, rows)| rows).collect();
            let expected: UInt32Array = (0..3000).filter(|row| assigned[*row as usize] == partition).collect();
            assert!(
                concat_batches(&schema, &blocks).unwrap() == take_rows(&batch, &expected, &schema).unwrap(),
                "seed {seed}"
            );
        }

        let path = spills[0].object.path().unwrap();
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[100] ^= 1;
        std::fs::write(&path, &bytes[..[bytes.len(), 50, 0][seed as usize % 3]]).unwrap();
        let error = Fetcher::new(&scratch.store, &spills, std::iter::once(0..5).collect(), FETCH).next(0).unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::Replan(Lesson::LostWork), "{error}");
    }
}
