//! One error type, whose kind tells the caller what to do next.

use std::any::Any;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use arrow::error::ArrowError;
use datafusion_common::DataFusionError;
use parquet::errors::ParquetError;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The result of anything that can go wrong in bucketmill.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the user, and what can be done about it.
#[derive(Clone)]
pub struct Error(Box<Details>);

/// Boxed, so that the results of calls made for each record stay small.
#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    job_key: Option<String>,
}

/// The kinds of [`Error`], by the caller's next move.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is wrong and no work was done: mend it.
    Refused,
    /// An attempt failed. Another may succeed.
    Failed,
    /// The input is at fault, so another attempt would fail too.
    BadInput,
    /// The plan cannot finish, but one that takes the lesson into account can.
    Replan(Lesson),
    /// The store said no, or is full. The run resumes once that is mended.
    Denied,
    /// The store did not answer. The run resumes once it does.
    Unreachable,
    /// The work was told to stop.
    Interrupted,
}

/// What a run found out that its plan did not know.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "kind")]
#[non_exhaustive]
pub enum Lesson {
    /// A record has columns or values that the guessed schema cannot hold.
    Sample {
        /// The URL of the file.
        file: String,
        /// Where the record starts.
        offset: u64,
    },
    /// The same, in an archive that is read in splits.
    SampleBlock {
        /// The URL of the file.
        file: String,
        /// Where in the file the split starts.
        block: u64,
        /// Where the record starts, in the split's text.
        offset: u64,
    },
    /// The job names a column that the first sample did not have.
    SampleMore,
    /// A line break is not always the end of a record, so splits must be placed by reading.
    AlignSplits,
    /// A value needs more memory than a task has while so many run at once.
    LargeValues,
    /// Work files are missing or damaged.
    LostWork,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details { kind, message: safe_message(&message.to_string()), job_key: None }))
    }

    /// An error of the kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// An error of the kind [`ErrorKind::Failed`].
    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An error of the kind [`ErrorKind::BadInput`].
    pub fn bad_input(message: impl Display) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    pub(crate) fn replan(lesson: Lesson, message: impl Display) -> Self {
        Self::new(ErrorKind::Replan(lesson), message)
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// What the caller can do about it.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The process's exit code for this error: 1 failed, 2 refused, 75 run it again.
    pub fn exit_code(&self) -> u8 {
        match self.0.kind {
            ErrorKind::Failed | ErrorKind::BadInput | ErrorKind::Replan(_) => 1,
            ErrorKind::Refused => 2,
            ErrorKind::Denied | ErrorKind::Unreachable | ErrorKind::Interrupted => 75,
        }
    }

    /// Whether the same command can carry on from where this error stopped it.
    pub(crate) fn is_resumable(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Denied | ErrorKind::Unreachable | ErrorKind::Interrupted)
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn during(mut self, activity: impl Display) -> Self {
        self.0.message = format!("{activity}: {}", self.0.message);
        self
    }

    /// Names the part of the job that is at fault. Each caller puts its own key in front, which
    /// builds a path such as `stage.0.key.1`.
    pub(crate) fn at(mut self, key: impl Display) -> Self {
        self.0.job_key = Some(self.0.job_key.map_or_else(|| key.to_string(), |inner| format!("{key}.{inner}")));
        self
    }

    pub(crate) fn job_key(&self) -> Option<&str> {
        self.0.job_key.as_deref()
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self(Box::new(Details { message: safe_message(&message), ..*self.0 }))
    }

    /// The same error, met before any work was done: a refusal, unless the input is bad or the work was cut off.
    pub(crate) fn before_work(self) -> Self {
        match self.0.kind {
            ErrorKind::BadInput | ErrorKind::Unreachable | ErrorKind::Interrupted => self,
            _ => Self(Box::new(Details { kind: ErrorKind::Refused, ..*self.0 })),
        }
    }

    /// Our own error, if a library only carried it, or else a failure with `message`.
    fn carried_by(error: &(dyn std::error::Error + 'static), message: impl Display) -> Self {
        let mut cause = Some(error);
        while let Some(error) = cause {
            if let Some(ours) = error.downcast_ref::<Self>() {
                return ours.clone();
            }
            cause = match error.downcast_ref::<std::io::Error>() {
                Some(io) => io.get_ref().map(|inner| inner as _),
                None => error.source(),
            };
        }
        Self::failed(message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The message, since this is what a `main` that returns an error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::carried_by(&error, &error)
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::carried_by(&error, &error)
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::carried_by(&error, &error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::carried_by(&error, error.find_root().message())
    }
}

impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        Self::carried_by(&*error, causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(error)
    }
}

/// Runs `work`, and turns a panic in it into a failure with the panic's message.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::failed(panic_message(&*panic))))
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("the code stopped without a message")
}

/// The valid name that is spelt most like `name`.
pub(crate) fn nearest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let likeness = |other: &str| {
        let other = other.to_lowercase();
        strsim::normalized_damerau_levenshtein(&name, &other) + strsim::jaro_winkler(&name, &other)
    };
    let scored = valid.into_iter().map(|other| (likeness(other), other));
    scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1))).map(|(_, other)| other)
}

/// Refuses `name`, with the nearest valid one and, if they are few, all of them.
pub(crate) fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> Error {
    let valid: Vec<&str> = valid.into_iter().collect();
    let mut message = format!("unknown {what} `{name}`");
    if let Some(nearest) = nearest(name, valid.iter().copied()) {
        message += &format!("; did you mean `{nearest}`?");
    }
    if (2..=24).contains(&valid.len()) {
        message += &format!(" The {what}s here are: {}", valid.join(", "));
    }
    Error::refused(message)
}

/// The start of a user's text, with control characters escaped so that a terminal shows it as text.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const LIMIT: usize = 200;
    let start = String::from_utf8_lossy(&text[..text.len().min(LIMIT)]);
    printable(&start) + if text.len() > LIMIT { "..." } else { "" }
}

/// `text` with the password in any database URL starred out. It errs towards hiding too much.
pub(crate) fn without_password(text: &str) -> String {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)((?:mysql|mariadb)[\w+]*:/*[^:/\n]*:).*(@)|([?&]password=)[^&\s]*")
            .expect("the pattern is valid")
    });
    let lower = text.to_lowercase();
    if lower.contains("mysql") || lower.contains("mariadb") {
        PASSWORD.replace_all(text, "$1$3***$2").into_owned()
    } else {
        text.to_owned()
    }
}

/// The same, but the port in a table's address is not taken for the start of a password that ends at a later `@`.
fn safe_message(message: &str) -> String {
    static TABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"mysql://[^/@\s]*:\d+/[^/@\s]+/[^@\s]*\s").expect("the pattern is valid"));
    let Some(table) = message.contains("mysql://").then(|| TABLE.find(message)).flatten() else {
        return without_password(message);
    };
    without_password(&message[..table.end()]) + &safe_message(&message[table.end()..])
}

/// `text` with its control characters escaped.
pub(crate) fn printable(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_its_kind_through_libraries() {
        let io = std::io::Error::from(Error::new(ErrorKind::Unreachable, "no route"));
        let error = Error::from(ParquetError::External(Box::new(io)));
        assert_eq!((error.exit_code(), error.to_string().as_str()), (75, "no route"));
    }

    #[test]
    fn a_panic_becomes_a_failure() {
        let error = catch_panic::<()>(|| panic!("index {}", 3)).unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (&ErrorKind::Failed, "index 3"));
    }

    #[test]
    fn no_message_holds_a_password() {
        for (text, expected) in [
            ("cannot use mysql://me:p@ss/w:rd@db:3306/shop", "cannot use mysql://me:***@db:3306/shop"),
            ("jdbc:mariadb://db/shop?user=me&password=secret&x=1", "jdbc:mariadb://db/shop?user=me&password=***&x=1"),
            ("mysql://db:3306/shop/t: duplicate 'a@b.no'", "mysql://db:3306/shop/t: duplicate 'a@b.no'"),
            ("mysql://db:1/shop/t or mysql://me:1/2/3@db/shop", "mysql://db:1/shop/t or mysql://me:***@db/shop"),
            ("s3://mysql-dumps/10:00/a@b", "s3://mysql-dumps/10:00/a@b"),
        ] {
            assert_eq!(Error::refused(text).to_string(), expected);
        }
    }

    #[test]
    fn suggests_the_nearest_name() {
        assert_eq!(nearest("agregate", ["first", "aggregate", "join"]), Some("aggregate"));
        assert_eq!(nearest("CNETS", ["country", "cents", "seconds"]), Some("cents"));
    }
}
