//! A scratch folder to run bucketmill in.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const ACCESS_KEY: &str = "dummy-key";
pub const SECRET_KEY: &str = "dummy-secret";
/// A loopback port on which nothing listens.
const NOWHERE: &str = "http://127.0.0.1:1";

pub const WORD_COUNT: &str = r#"
[[stage]]
map.select = ["unnest(words(line)) AS word"]
key = ["word"]
reduce.aggregate = ["count(*) AS n"]
"#;

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program that `tests/run` installs.
pub fn tool(path: &str) -> PathBuf {
    let tool = project("target/tools").join(path);
    assert!(tool.exists(), "{} is missing; run tests/run, which installs it", tool.display());
    tool
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    pub environment: BTreeMap<&'static str, String>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0, "")
    }

    #[track_caller]
    pub fn exits(self, code: i32, saying: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "expected {code} and {saying:?}, got {:?} and:\n{}",
            self.code,
            self.stderr
        );
        self
    }
}

impl Sandbox {
    /// Every address that an S3 client could call is on loopback.
    pub fn new() -> Self {
        let endpoints = [
            "AWS_ENDPOINT_URL",
            "AWS_METADATA_ENDPOINT",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT",
            "AWS_ENDPOINT_URL_STS",
            "AWS_ENDPOINT_URL_SSO",
            "AWS_ENDPOINT_URL_SSO_OIDC",
            "HTTPS_PROXY",
        ];
        let mut environment = BTreeMap::from(endpoints.map(|name| (name, NOWHERE.to_owned())));
        environment
            .extend([("AWS_ACCESS_KEY_ID", ACCESS_KEY.to_owned()), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.to_owned())]);
        Self { folder: tempfile::tempdir().unwrap(), environment }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let search = format!("{}:{}", project("target/tools/python/bin").display(), std::env::var("PATH").unwrap());
        command.env_clear().env("PATH", search).env("HOME", self.folder.path()).envs(&self.environment);
        command.current_dir(self.folder.path()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Starts bucketmill with arguments that are separated by spaces.
    pub fn start(&self, arguments: &str) -> Child {
        self.command(env!("CARGO_BIN_EXE_bucketmill")).args(arguments.split_whitespace()).spawn().unwrap()
    }

    pub fn bucketmill(&self, arguments: &str) -> Ended {
        Ended::of(self.start(arguments))
    }

    /// The rows at `url` as lines of CSV, without the header.
    #[track_caller]
    pub fn rows(&self, url: &str) -> Vec<String> {
        self.bucketmill(&format!("cat {url}")).succeeds().stdout.lines().skip(1).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn sorted_rows(&self, url: &str) -> Vec<String> {
        let mut rows = self.rows(url);
        rows.sort();
        rows
    }

    /// The relative paths of the files below `folder`, in order.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        files.map(|file| file.path().strip_prefix(self.path(folder)).unwrap().display().to_string()).collect()
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// One of the engine's counters in `report.json`.
    pub fn counter(&self, name: &str) -> i64 {
        self.json("report.json")["counters"]["bucketmill"][name].as_i64().unwrap()
    }

    /// Runs a Java program with Hadoop's classes.
    #[track_caller]
    pub fn hadoop(&self, program: &str, arguments: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> String {
        let mut java = self.command(tool("bin/java"));
        java.arg("-cp").arg(tool("hadoop").join("*")).arg(project("tests").join(program)).args(arguments);
        Ended::of(java.spawn().unwrap()).succeeds().stdout
    }

    /// Starts a script that listens at `address`.
    pub fn serve_python(&self, script: &str, arguments: &[&str], address: SocketAddr) -> Stopped {
        let mut python = self.command(tool("python/bin/python"));
        python.arg(project("tests").join(script)).args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
        let server = Stopped(python.spawn().unwrap());
        wait_until(|| TcpStream::connect(address).is_ok());
        server
    }

    #[track_caller]
    pub fn python(&self, script: &str, arguments: &[&str]) -> String {
        let mut python = self.command(tool("python/bin/python"));
        Ended::of(python.arg(project("tests").join(script)).args(arguments).spawn().unwrap()).succeeds().stdout
    }
}

/// Seeded text, and what a word count of it gives, as sorted lines of CSV.
pub fn text_and_counts(seed: u64, lines: usize, vocabulary: u64) -> (String, Vec<String>) {
    let (mut random, mut text, mut counts) =
        (fastrand::Rng::with_seed(seed), String::new(), BTreeMap::<String, u64>::new());
    for _ in 0..lines {
        for separator in [" ", "\t", "  ", "\n"] {
            let word = format!("w{:x}", random.u64(..vocabulary).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16);
            text += &(word.clone() + separator);
            *counts.entry(word).or_default() += 1;
        }
    }
    let mut rows: Vec<String> = counts.iter().map(|(word, count)| format!("{word},{count}")).collect();
    rows.sort();
    (text, rows)
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// The status and body of a plain HTTP request, which `sign` may add headers to.
pub fn http(
    method: &str,
    url: &str,
    body: &[u8],
    sign: impl Fn(&mut object_store::client::HttpRequest),
) -> Option<(u16, String)> {
    use object_store::client::{HttpConnector, ReqwestConnector};
    let mut request = http::Request::builder().method(method).uri(url).body(body.to_vec().into()).unwrap();
    sign(&mut request);
    let options = object_store::ClientOptions::new().with_allow_http(true).with_no_system_certificates(true);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let response = ReqwestConnector::default().connect(&options).unwrap().execute(request).await.ok()?;
        Some((
            response.status().as_u16(),
            String::from_utf8_lossy(&response.into_body().bytes().await.ok()?).into_owned(),
        ))
    })
}

/// A server that is stopped when the test ends.
pub struct Stopped(pub Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A closed connection lingers on it for a minute, so the system gives it only to a server that names it.
pub fn free_address() -> SocketAddr {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let _client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
    drop(server.accept().unwrap());
    server.local_addr().unwrap()
}
