//! A MySQL or MariaDB table as a job's output.
//!
//! A run's rows go in with one transaction, which first puts the run's name in a table of commits. Whoever finds
//! it there knows how the run ended, so the rows go in once however often that is tried.

mod columns;
mod load;

use std::fmt::{self, Display};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, Opts, OptsBuilder};
use percent_encoding::percent_decode_str;

pub(crate) use self::load::Loaded;
use crate::error::{Error, ErrorKind, Result, printable, without_password};

/// Bad values are errors, zero is not taken for "the next id", and times are in UTC.
const SESSION: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_notes = 1, innodb_lock_wait_timeout = 3600, \
    sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'";
const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Table {
    options: Opts,
    name: String,
}

/// Whether a path is meant for a database.
pub(crate) fn is_url(path: &str) -> bool {
    path.split_once(':')
        .is_some_and(|(scheme, _)| ["mysql", "mariadb"].iter().any(|known| known.eq_ignore_ascii_case(scheme)))
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn is_about_tls(error: &mysql_async::Error) -> bool {
    match error {
        // This is how the handshake reports a certificate that it does not trust.
        mysql_async::Error::Io(IoError::Io(error)) => error.kind() == std::io::ErrorKind::InvalidData,
        mysql_async::Error::Io(IoError::Tls(_))
        | mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => true,
        _ => false,
    }
}

impl Table {
    /// A password may be written as it is or percent-encoded, or be left to `MYSQL_PWD`.
    pub(crate) fn new(url: &str, name: &str) -> Result<Self> {
        let invalid = || {
            Error::refused(format!(
                "{} is not a database\n  write mysql://user:password@host:port/database",
                without_password(url)
            ))
        };
        let rest = url.split_once("://").ok_or_else(invalid)?.1;
        let (login, server) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = Opts::from_url(&format!("mysql://{server}"))
            .ok()
            .filter(|options| options.db_name().is_some_and(|name| !name.is_empty()));
        let options = OptsBuilder::from_opts(options.ok_or_else(invalid)?)
            .user(Some(decode(user)))
            .pass(password.map(decode).or_else(|| std::env::var("MYSQL_PWD").ok()))
            .prefer_socket(false);
        Ok(Self { options: options.into(), name: name.to_owned() })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    async fn connect(&self) -> Result<Conn> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(self.options.clone())).await;
        let silent =
            |_| Error::new(ErrorKind::Unreachable, format!("{self} does not answer; check the host and the port"));
        let mut connection = connected.map_err(silent)?.map_err(|error| self.diagnose(error))?;
        connection.query_drop(SESSION).await.map_err(|error| self.diagnose(error))?;
        Ok(connection)
    }

    /// Trouble that the same command can get past later keeps the run open. Anything else is the rows' fault.
    fn diagnose(&self, error: mysql_async::Error) -> Error {
        let reply = match error {
            mysql_async::Error::Server(reply) => reply,
            error if is_about_tls(&error) => {
                let remedy = "check the server's certificate, and the TLS options in the URL";
                return Error::new(ErrorKind::Denied, format!("cannot talk to {self} over TLS: {error}; {remedy}"));
            }
            error => return Error::new(ErrorKind::Unreachable, format!("cannot reach {self}: {error}")),
        };
        let kind = match reply.code {
            // Access, an unknown database, a full disk or table, and a server that is read-only.
            1044 | 1045 | 1049 | 1130 | 1142 | 1143 | 1227 | 1698 | 1021 | 1114 | 1290 | 1792 => ErrorKind::Denied,
            // Too many connections, a shutdown, locks, and a query or connection that was killed.
            1040 | 1053 | 1203 | 1205 | 1213 | 1226 | 1317 | 1927 | 4031 => ErrorKind::Unreachable,
            _ if reply.state.starts_with("08") => ErrorKind::Unreachable,
            _ => ErrorKind::BadInput,
        };
        Error::new(kind, format!("{self}: {}", printable(&reply.message)))
    }
}

/// Without the user and the password, so that it is the same whoever writes.
impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.options.ip_or_hostname(), self.options.tcp_port());
        write!(f, "mysql://{host}:{port}/{}/{}", self.options.db_name().unwrap_or_default(), printable(&self.name))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
