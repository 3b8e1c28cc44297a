//! Checks a table before a run, and puts the run's rows in it afterwards.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::columns::Column;
use super::{Table, quoted};
use crate::error::{Error, Result, printable};
use crate::job::Mode;
use crate::memory::MIB;

const HAS_COMMITS: &str =
    "SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'bucketmill_commits'";
const CREATE_COMMITS: &str = "CREATE TABLE IF NOT EXISTS bucketmill_commits (run VARCHAR(64) CHARACTER SET ascii PRIMARY KEY, \
    loaded BOOLEAN NOT NULL, decided TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP) ENGINE = InnoDB";
const CLAIM: &str = "INSERT IGNORE INTO bucketmill_commits (run, loaded) VALUES (?, ?)";
const WAS_LOADED: &str = "SELECT loaded FROM bucketmill_commits WHERE run = ? LOCK IN SHARE MODE";

/// The protocol allows 65,535 values in a statement.
const STATEMENT_VALUES: usize = 16_384;
const STATEMENT_ROWS: usize = 1024;
const STATEMENT_BYTES: usize = MIB;
/// What a packet is taken to hold beside its values.
const PACKET_OVERHEAD: usize = 1024;

/// How a run's transaction ended, for good.
pub(crate) enum Loaded {
    Yes,
    No { cause: String },
}

impl Table {
    /// Refuses a table that could not take rows like these, and makes the table of commits.
    pub(crate) async fn prepare(&self, schema: &Schema, mode: Mode) -> Result<()> {
        let mut connection = self.connect().await?;
        let columns = self.columns_for(&mut connection, schema).await?;
        let prepared = async {
            if connection.query_first::<u8, _>(HAS_COMMITS).await?.is_none() {
                connection.query_drop(CREATE_COMMITS).await?;
            }
            // The server checks privileges when it prepares a statement.
            let delete = (mode == Mode::Replace).then(|| self.delete());
            for statement in
                [CLAIM.to_owned(), WAS_LOADED.to_owned(), self.insert(&columns, 1)].into_iter().chain(delete)
            {
                connection.prep(statement).await?;
            }
            connection.disconnect().await
        };
        prepared.await.map_err(|error| self.diagnose(error))
    }

    fn delete(&self) -> String {
        format!("DELETE FROM {}", quoted(&self.name))
    }

    fn insert(&self, columns: &[Column], rows: usize) -> String {
        let names: Vec<String> = columns.iter().map(|column| quoted(&column.name)).collect();
        let row = format!("({})", vec!["?"; names.len()].join(","));
        format!("INSERT INTO {} ({}) VALUES {}", quoted(&self.name), names.join(","), vec![row; rows].join(","))
    }

    /// Loads the rows, unless `run` has been decided. After an error it may be called again.
    pub(crate) async fn load(
        &self,
        run: &str,
        mode: Mode,
        rows: impl AsyncFnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<Loaded> {
        let mut connection = self.connect().await?;
        let diagnose = |error| self.diagnose(error);
        connection.query_drop("START TRANSACTION").await.map_err(diagnose)?;
        connection.exec_drop(CLAIM, (run, true)).await.map_err(diagnose)?;
        let filled =
            if connection.affected_rows() == 1 { self.fill(&mut connection, mode, rows).await } else { Ok(()) };
        let cause = match filled {
            Ok(()) => {
                connection.query_drop("COMMIT").await.map(|()| "another worker could not load the rows".to_owned())
            }
            Err(error) if error.is_resumable() => return Err(error),
            // The failure is recorded too, or a worker that tried later could succeed after it was reported.
            Err(error) => {
                connection.query_drop("ROLLBACK").await.map_err(diagnose)?;
                connection.exec_drop(CLAIM, (run, false)).await.map_err(diagnose)?;
                connection.query_drop("COMMIT").await.map(|()| error.to_string())
            }
        };
        let cause = cause.map_err(diagnose)?;
        let was_loaded = connection.exec_first(WAS_LOADED, (run,)).await.map_err(diagnose)?;
        // The outcome stands whether or not the server hears the goodbye.
        let _ = connection.disconnect().await;
        Ok(if was_loaded == Some(true) { Loaded::Yes } else { Loaded::No { cause } })
    }

    async fn fill(
        &self,
        connection: &mut Conn,
        mode: Mode,
        mut next: impl AsyncFnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<()> {
        let largest = connection.query_first("SELECT @@max_allowed_packet").await;
        let largest: usize = largest.map_err(|error| self.diagnose(error))?.unwrap_or(STATEMENT_BYTES);
        let mut rows = next().await?;
        let columns = match &rows {
            Some(rows) => self.columns_for(connection, rows.schema_ref()).await?,
            None => Vec::new(),
        };
        if mode == Mode::Replace {
            connection.query_drop(self.delete()).await.map_err(|error| self.diagnose(error))?;
        }
        let most_rows = STATEMENT_ROWS.min(STATEMENT_VALUES / columns.len().max(1));
        let (mut values, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = rows {
            let fields = columns.iter().zip(batch.schema_ref().fields()).zip(batch.columns());
            let each = fields.map(|((column, field), array)| Ok(column.values(field, array)?.into_iter()));
            let mut each = each.collect::<Result<Vec<_>>>().map_err(|error| error.during(self))?;
            for _ in 0..batch.num_rows() {
                let row: Vec<Value> = each.iter_mut().filter_map(Iterator::next).collect();
                let size: usize = row.iter().map(|value| value.bin_len() as usize + 4).sum();
                if size + PACKET_OVERHEAD > largest {
                    return Err(Error::bad_input(format!(
                        "a row for {self} takes {size} bytes; raise the server's max_allowed_packet"
                    )));
                }
                if values.len() >= most_rows * columns.len() || bytes + size > STATEMENT_BYTES.min(largest / 2) {
                    self.send(connection, &columns, std::mem::take(&mut values)).await?;
                    bytes = 0;
                }
                values.extend(row);
                bytes += size;
            }
            rows = next().await?;
        }
        self.send(connection, &columns, values).await
    }

    async fn send(&self, connection: &mut Conn, columns: &[Column], values: Vec<Value>) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let sent = async {
            connection.exec_drop(self.insert(columns, values.len() / columns.len()), values).await?;
            let has_warnings = connection.get_warnings() > 0;
            if has_warnings { connection.query("SHOW WARNINGS").await } else { Ok(Vec::new()) }
        };
        // This one is about the binary log, and not about a value.
        const UNSAFE_STATEMENT: u16 = 1592;
        let warnings: Vec<(String, u16, String)> = sent.await.map_err(|error| self.diagnose(error))?;
        warnings.iter().find(|(_, code, _)| *code != UNSAFE_STATEMENT).map_or(Ok(()), |(_, _, warning)| {
            Err(Error::bad_input(format!("{self} would change a value: {}", printable(warning))))
        })
    }
}
