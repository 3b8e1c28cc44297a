//! Reads Parquet. A row group belongs to the split in which it starts.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader, RowGroupMetaData};

use super::chunks::Chunks;
use crate::columns::{map_leaves, names, rows_per_batch, schema_of, stored_type, wider};
use crate::error::{Error, ErrorKind, Lesson, Result, catch_panic};
use crate::format::columns::{ColumnUnion, Columns, locate_columns, widen};
use crate::format::source::read_range;
use crate::format::{Description, InputFormat, Reading, Split, sample_sites};
use crate::memory::KIB;
use crate::operator::Emit;
use crate::store::FileInfo;

/// Most footers fit in this, and so take one request.
const FOOTER_GUESS: u64 = 64 * KIB as u64;

pub(in crate::format) struct ParquetInput;

impl InputFormat for ParquetInput {
    fn describe(&self, files: &[FileInfo], lessons: &[Lesson], io: &Reading) -> Result<Description> {
        let mut union = ColumnUnion(Vec::<(String, DataType)>::new());
        let (mut stored, mut decoded) = (0, 0);
        for (file, _) in sample_sites(files, lessons) {
            let footer = read_footer(file, io)?;
            let positions = union.admit(&names(footer.schema()).collect::<Vec<_>>(), || DataType::Null);
            for (field, position) in footer.schema().fields().iter().zip(positions) {
                let known = &mut union.0[position].1;
                *known = wider(known, field.data_type()).ok_or_else(|| {
                    Error::bad_input(format!(
                        "column `{}` is {} in {}, but {known} in earlier files; read them in separate jobs",
                        field.name(),
                        field.data_type(),
                        file.url
                    ))
                })?;
            }
            stored += file.size;
            decoded +=
                footer.metadata().row_groups().iter().flat_map(|group| group.columns()).map(decoded_size).sum::<u64>();
        }
        if union.0.is_empty() {
            return Err(Error::refused("the input's files are empty, so their columns are unknown"));
        }
        Ok(Description {
            schema: schema_of(union.0),
            expansion: decoded as f64 / stored as f64,
            needs_alignment: false,
        })
    }

    fn can_split(&self, _: &FileInfo) -> bool {
        true
    }

    fn read(&self, split: &Split, columns: &Columns, io: &Reading, emit: Emit) -> Result<()> {
        let file = split.file;
        let footer = read_footer(file, io)?;
        let positions = locate_columns(columns, file, &names(footer.schema()).collect::<Vec<_>>())?;
        for (wanted, position) in columns.wanted.fields().iter().zip(&positions) {
            let found = position.map_or(&DataType::Null, |position| footer.schema().field(position).data_type());
            if wider(wanted.data_type(), found).as_ref() != Some(wanted.data_type()) {
                return Err(widen(file, 0, format!("has the type {found} for column `{}`", wanted.name())));
            }
        }
        let mut roots: Vec<usize> = positions.iter().flatten().copied().collect();
        roots.sort_unstable();
        let (mut reader, numbers) = decoding(file, || open(split, footer, &roots, io))?;
        let (rows, mut numbers, mut rows_read) =
            (numbers.iter().map(|group| group.end - group.start).sum::<u64>(), numbers.into_iter().flatten(), 0);
        while let Some(read) = decoding(file, || Ok(reader.next().transpose()?))? {
            rows_read += read.num_rows() as u64;
            io.context.advance(
                ((split.range.end - split.range.start) as f64 * read.num_rows() as f64 / rows as f64) as u64,
            )?;
            // A row has no offset of its own in Parquet, so its number in the file stands for one.
            let numbers: Vec<u64> = numbers.by_ref().take(read.num_rows()).collect();
            emit(
                columns
                    .assemble(arrange(&read, &roots, &positions, columns), numbers.len(), file, |row| numbers[row])?,
            )?;
        }
        decoding(file, || {
            if rows_read == rows {
                Ok(())
            } else {
                Err(Error::failed(format!("{rows_read} rows where its footer has {rows}")))
            }
        })
    }
}

/// Blames the file for whatever stops the decoder, which panics on some kinds of damage.
fn decoding<T>(file: &FileInfo, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(decode).map_err(|error| match error.kind() {
        ErrorKind::Failed => {
            Error::bad_input(format!("{} is not valid Parquet ({error}); replace it, or set `format`", file.url))
        }
        _ => error,
    })
}

fn read_footer(file: &FileInfo, io: &Reading) -> Result<ArrowReaderMetadata> {
    decoding(file, || {
        let mut tail = read_range(file, file.size.saturating_sub(FOOTER_GUESS)..file.size, io)?;
        let too_short = || Error::failed("it is cut short");
        let length = FooterTail::try_new(tail.last_chunk().ok_or_else(too_short)?)?.metadata_length() + FOOTER_SIZE;
        if length > tail.len() {
            tail = read_range(file, file.size.checked_sub(length as u64).ok_or_else(too_short)?..file.size, io)?;
        }
        let metadata =
            Arc::new(ParquetMetaDataReader::decode_metadata(&tail[tail.len() - length..tail.len() - FOOTER_SIZE])?);
        let schema = reading_schema(&ArrowReaderMetadata::try_new(metadata.clone(), ArrowReaderOptions::new())?);
        let mut seen = HashSet::new();
        if let Some(name) = names(&schema).find(|name| !seen.insert(*name)) {
            return Err(Error::bad_input(format!("{} has two columns named `{name}`; rename one", file.url)));
        }
        Ok(ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(Arc::new(schema)))?)
    })
}

/// The file's columns in the types that jobs see.
fn reading_schema(footer: &ArrowReaderMetadata) -> Schema {
    let mut leaves = footer.parquet_schema().columns().iter();
    let mut retype = |field: &Field| {
        let data_type =
            map_leaves(field.data_type(), &mut |leaf| match (leaves.next().map(|leaf| leaf.physical_type()), leaf) {
                // In nanoseconds, years past 2262 would wrap around.
                (Some(PhysicalType::INT96), DataType::Timestamp(_, zone)) => {
                    DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
                }
                _ => stored_type(leaf),
            });
        field.clone().with_data_type(if data_type == DataType::Utf8 { DataType::Utf8View } else { data_type })
    };
    Schema::new(footer.schema().fields().iter().map(|field| retype(field)).collect::<Vec<_>>())
}

/// About the memory that a chunk's values take once they are decoded.
fn decoded_size(chunk: &ColumnChunkMetaData) -> u64 {
    let bytes = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size());
    bytes.max(chunk.num_values().saturating_mul(8)).clamp(0, 1 << 44) as u64
}

fn byte_range(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

/// A reader of the `roots` columns in the split's row groups, and the numbers of each group's rows.
fn open(
    split: &Split,
    footer: ArrowReaderMetadata,
    roots: &[usize],
    io: &Reading,
) -> Result<(ParquetRecordBatchReader, Vec<Range<u64>>)> {
    let all_groups = footer.metadata().row_groups();
    if all_groups.iter().flat_map(RowGroupMetaData::columns).any(|chunk| byte_range(chunk).end > split.file.size) {
        return Err(Error::failed("a column chunk lies past its end"));
    }
    let start =
        |group: &RowGroupMetaData| group.columns().iter().map(|chunk| byte_range(chunk).start).min().unwrap_or(0);
    let is_ours =
        |index: &usize| all_groups[*index].num_rows() > 0 && split.range.contains(&start(&all_groups[*index]));
    let indices: Vec<usize> = (0..all_groups.len()).filter(is_ours).collect();
    let groups = || indices.iter().map(|index| &all_groups[*index]);

    let mask = ProjectionMask::roots(footer.parquet_schema(), roots.iter().copied());
    let leaves: Vec<usize> =
        (0..footer.parquet_schema().num_columns()).filter(|leaf| mask.leaf_included(*leaf)).collect();
    let ranges = leaves.iter().map(|leaf| groups().map(|group| byte_range(group.column(*leaf))).collect()).collect();
    let batch_rows = |group: &RowGroupMetaData| {
        rows_per_batch(
            group.num_rows() as usize,
            leaves.iter().map(|leaf| decoded_size(group.column(*leaf))).sum::<u64>() as usize,
        )
    };
    let ends: Vec<u64> = all_groups
        .iter()
        .scan(0u64, |end, group| {
            *end = end.saturating_add(group.num_rows().max(0) as u64);
            Some(*end)
        })
        .collect();
    let rows = indices.iter().map(|index| ends[*index] - all_groups[*index].num_rows() as u64..ends[*index]).collect();
    let batch_size = groups().map(batch_rows).min().unwrap_or(1);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(Chunks::new(split.file, ranges, io), footer);
    Ok((builder.with_row_groups(indices).with_projection(mask).with_batch_size(batch_size).build()?, rows))
}

/// Puts a file's columns in the input's order. Those that it lacks are null.
fn arrange(read: &RecordBatch, roots: &[usize], positions: &[Option<usize>], columns: &Columns) -> Vec<ArrayRef> {
    let arranged = columns.wanted.fields().iter().zip(positions).map(|(field, position)| {
        match position.and_then(|position| roots.binary_search(&position).ok()) {
            Some(index) => read.column(index).clone(),
            None => new_null_array(field.data_type(), read.num_rows()),
        }
    });
    arranged.collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::WriterProperties;

    use super::*;
    use crate::format::testing::read_all;
    use crate::store::testing::Scratch;

    fn file_of(rows: i64, group_rows: usize) -> Vec<u8> {
        let numbers = Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef;
        let words = Arc::new(StringArray::from_iter_values((0..rows).map(|row| format!("word {row}")))) as ArrayRef;
        let table = RecordBatch::try_from_iter([("n", numbers), ("word", words)]).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), Some(properties)).unwrap();
        writer.write(&table).unwrap();
        writer.into_inner().unwrap()
    }

    #[test]
    fn any_split_size_gives_the_same_rows() {
        let scratch = Scratch::new();
        for (rows, group_rows, sizes) in [(7, 3, [1, 90, 1 << 20]), (50_000, 20_000, [50_000, 500_000, 1 << 30])] {
            let file = scratch.write("t.parquet", file_of(rows, group_rows));
            let expected: Vec<Vec<String>> =
                (0..rows).map(|row| vec![row.to_string(), format!("word {row}")]).collect();
            for size in sizes {
                assert!(read_all(&ParquetInput, &file, size, &scratch.store).unwrap() == expected, "splits of {size}");
            }
        }
    }

    #[test]
    fn two_columns_with_one_name_are_an_error() {
        let column = Arc::new(Int64Array::from(vec![1])) as ArrayRef;
        let table = RecordBatch::try_from_iter([("n", column.clone()), ("n", column)]).unwrap();
        let writer = ArrowWriter::try_new(Vec::new(), table.schema(), None).unwrap();
        let scratch = Scratch::new();
        let error =
            read_all(&ParquetInput, &scratch.write("t.parquet", writer.into_inner().unwrap()), 1, &scratch.store);
        assert!(error.unwrap_err().to_string().contains("t.parquet has two columns named `n`"));
    }

    #[test]
    fn damage_is_an_error_that_names_the_file() {
        let (scratch, whole) = (Scratch::new(), file_of(7, 3));
        let mut errors = 0;
        for position in (0..whole.len()).step_by(3) {
            let mut damaged = whole.clone();
            damaged[position] ^= 0x55;
            for bytes in [&damaged[..], &whole[..position]].into_iter().filter(|bytes| !bytes.is_empty()) {
                if let Err(error) = read_all(&ParquetInput, &scratch.write("t.parquet", bytes), 1 << 20, &scratch.store)
                {
                    assert!(error.to_string().contains("t.parquet"), "byte {position}: {error}");
                    errors += 1;
                }
            }
        }
        assert!(errors > whole.len() / 3);
    }
}
