//! `cargo bench --bench floor -- OUTPUT INPUT...` times what any engine must do to turn these inputs into this output:
//! read the files, unpack gzip and Parquet's pages, pack the output's pages with zstd, and write them with a sync.
//! Each step runs on every core, with the libraries that bucketmill uses.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use parquet::file::reader::{FileReader, SerializedFileReader};

#[global_allocator]
static ALLOCATOR: bucketmill::Allocator = bucketmill::Allocator;

const RUNS: usize = 3;
const CHUNK_BYTES: usize = 256 << 10;

fn files(folders: &[String]) -> Vec<PathBuf> {
    let entries = folders.iter().flat_map(walkdir::WalkDir::new).map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

fn contents(files: &[PathBuf], extension: &str) -> Vec<Bytes> {
    let chosen = files.iter().filter(|path| path.extension().is_some_and(|it| it == extension));
    chosen.map(|path| std::fs::read(path).unwrap().into()).collect()
}

fn drain(mut reader: impl Read, chunk: &mut [u8]) {
    while reader.read(chunk).unwrap() > 0 {}
}

fn for_each_page(file: &Bytes, mut visit: impl FnMut(Bytes)) {
    let reader = SerializedFileReader::new(file.clone()).unwrap();
    for group in (0..reader.num_row_groups()).map(|group| reader.get_row_group(group).unwrap()) {
        let pages = (0..group.num_columns()).flat_map(|column| group.get_column_page_reader(column).unwrap());
        pages.for_each(|page| visit(page.unwrap().buffer().clone()));
    }
}

fn write_synced(bytes: &[u8], folder: &Path) -> io::Result<()> {
    let mut file = tempfile::tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// The median time that the cores take to share `items`. `work` gets a buffer to read into.
fn seconds<T: Sync>(items: &[T], work: impl Fn(&T, &mut [u8]) + Sync) -> f64 {
    let mut times = [(); RUNS].map(|()| {
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        let work_through = || {
            let mut chunk = vec![0; CHUNK_BYTES];
            std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))).for_each(|item| work(item, &mut chunk));
        };
        let cores = std::thread::available_parallelism().unwrap().get();
        std::thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work_through)));
        start.elapsed()
    });
    times.sort();
    times[RUNS / 2].as_secs_f64()
}

fn main() {
    let folders = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    let (outputs, inputs) = (files(&folders[..1]), files(&folders[1..]));
    let read = seconds(&inputs, |path, chunk| drain(File::open(path).unwrap(), chunk));
    let unpack = seconds(&contents(&inputs, "gz"), |file, chunk| drain(MultiGzDecoder::new(&file[..]), chunk))
        + seconds(&contents(&inputs, "parquet"), |file, _| for_each_page(file, drop));
    let mut pages = Vec::new();
    contents(&outputs, "parquet").iter().for_each(|file| for_each_page(file, |page| pages.push(page)));
    let pack = seconds(&pages, |page, _| drop(zstd::bulk::compress(page, 1).unwrap()));
    let parts = Vec::from_iter(outputs.iter().map(|path| std::fs::read(path).unwrap()));
    let write = seconds(&parts, |part, _| write_synced(part, folders[0].as_ref()).unwrap());
    let floor = read + unpack + pack + write;
    println!("read {read:.2}, unpack {unpack:.2}, pack {pack:.2}, write {write:.2}: {floor:.2} s");
}
