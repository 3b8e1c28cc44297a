//! A child process and its three pipes, all served by one loop so that none can fill up and block the others.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Archives;
use super::group::Group;
use super::stderr::Stderr;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::memory::KIB;

const PIPE_BYTES: usize = 1024 * KIB;
const READ_BYTES: usize = 256 * KIB;
/// How often a wait looks up, to see whether the program has ended or the attempt must stop.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// Once the command has ended, whatever it left running may keep its pipes open for this long in silence.
const GRACE: Duration = Duration::from_secs(2);
/// After a read that found little, a pause lets the next find more, and saves both sides a wake-up for each line.
const PAUSE: Duration = Duration::from_micros(500);

type Receive<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// How to start a program.
#[derive(Clone)]
pub(crate) struct Launch {
    /// What errors call it.
    pub label: String,
    /// For `sh -c`, which gets `arguments` from `$0` on.
    pub script: String,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// What starts a line of counters on standard error, if those count.
    pub reporter_prefix: Option<String>,
    pub ignores_status: bool,
    pub archives: Option<Arc<Archives>>,
}

impl Launch {
    pub(crate) fn new(label: String, script: &str) -> Self {
        Self {
            label,
            script: script.to_owned(),
            arguments: Vec::new(),
            environment: BTreeMap::new(),
            reporter_prefix: Some("reporter:".to_owned()),
            ignores_status: false,
            archives: None,
        }
    }
}

pub(super) struct Process {
    label: String,
    ignores_status: bool,
    context: Context,
    group: Group,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    log: Stderr,
    buffer: Vec<u8>,
    /// How the command ended, and when it or anything that it started was last heard from.
    ended: Option<(ExitStatus, Instant)>,
}

impl Process {
    pub(super) fn start(launch: &Launch, context: &Context) -> Result<Self> {
        let (label, mut group) = (launch.label.clone(), Group::new()?);
        for name in context.file_names() {
            let path = group.folder().join(name);
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            match launch.archives.as_ref().map(|archives| archives.folder(name, context)).transpose()?.flatten() {
                Some(unpacked) => std::os::unix::fs::symlink(unpacked, path)?,
                None => place_file(&path, &context.file(name)?)?,
            }
        }
        let prepare = |command: &mut Command| {
            command.args(&launch.arguments).envs(&launch.environment);
        };
        let child = group
            .start(&launch.script, prepare)
            .map_err(|error| Error::failed(format!("cannot start {label}: {error}")))?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        for pipe in [stdin.as_ref().map(AsFd::as_fd), stdout.as_ref().map(AsFd::as_fd)].into_iter().flatten() {
            rustix::io::ioctl_fionbio(pipe, true).map_err(io::Error::from)?;
            // A system that limits the size of pipes is only slower.
            #[cfg(target_os = "linux")]
            let _ = rustix::pipe::fcntl_setpipe_size(pipe, PIPE_BYTES);
        }
        let (context, log) = (context.clone(), Stderr::new(context, launch.reporter_prefix.as_deref()));
        Ok(Self {
            label,
            ignores_status: launch.ignores_status,
            context,
            group,
            stdin,
            stdout,
            stderr,
            log,
            buffer: vec![0; READ_BYTES],
            ended: None,
        })
    }

    /// False once the program has closed its input, as `head` does.
    pub(super) fn wants_input(&self) -> bool {
        self.stdin.is_some()
    }

    /// Writes `input`, and passes on whatever the program writes meanwhile.
    pub(super) fn feed(&mut self, mut input: &[u8], receive: Receive) -> Result<()> {
        while !input.is_empty() && self.wants_input() {
            self.step(&mut input, receive)?;
        }
        // A program that has failed should not wait for the rest of the task's input to be read.
        if !self.wants_input() && !self.ignores_status && self.has_ended()?.is_some_and(|status| !status.success()) {
            self.finish(receive)
        } else {
            Ok(())
        }
    }

    /// Closes the program's input, and waits for the rest of its output and its exit.
    pub(super) fn finish(&mut self, receive: Receive) -> Result<()> {
        // The pipe's other end shows whether a silent program is still reading.
        let pipe =
            self.stdin.take().and_then(|pipe| std::fs::File::open(format!("/proc/self/fd/{}", pipe.as_raw_fd())).ok());
        let mut unread = None;
        while self.stdout.is_some() || self.stderr.is_some() {
            self.step(&mut &[][..], receive)?;
            let now = pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
            if std::mem::replace(&mut unread, now) != now {
                self.context.stir();
            }
        }
        let mut pause = PAUSE / 8;
        let status = loop {
            if let Some(status) = self.has_ended()? {
                break status;
            }
            self.context.check()?;
            std::thread::sleep(pause);
            pause = (2 * pause).min(64 * PAUSE);
        };
        self.log.finish();
        let ending = match (status.code(), status.signal()) {
            (Some(0), _) => return Ok(()),
            (Some(127), _) => "exited with status 127, which means that a command was not found".to_owned(),
            _ if self.ignores_status => return Ok(()),
            (Some(code), _) => format!("exited with status {code}"),
            (None, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
        };
        Err(Error::failed(format!("{} {ending}{}", self.label, self.log.last_lines())))
    }

    fn has_ended(&mut self) -> Result<Option<ExitStatus>> {
        if self.ended.is_none() {
            self.ended =
                self.group.member.as_mut().map_or(Ok(None), Child::try_wait)?.map(|status| (status, Instant::now()));
        }
        Ok(self.ended.map(|(status, _)| status))
    }

    /// Waits until a pipe is ready, and serves those that are.
    fn step(&mut self, input: &mut &[u8], receive: Receive) -> Result<()> {
        self.context.check()?;
        let pipes = [
            self.stdin.as_ref().map(|pipe| (pipe.as_fd(), PollFlags::OUT)),
            self.stdout.as_ref().map(|pipe| (pipe.as_fd(), PollFlags::IN)),
            self.stderr.as_ref().map(|pipe| (pipe.as_fd(), PollFlags::IN)),
        ];
        let mut polled: Vec<PollFd> =
            pipes.iter().flatten().map(|(pipe, flags)| PollFd::from_borrowed_fd(*pipe, *flags)).collect();
        rustix::io::retry_on_intr(|| poll(&mut polled, Some(&TICK))).map_err(io::Error::from)?;
        let mut events = polled.iter().map(|pipe| !pipe.revents().is_empty());
        let [can_write, has_output, has_log] = pipes.map(|pipe| pipe.and_then(|_| events.next()).unwrap_or(false));

        let mut moved = 0;
        if let Some(stdin) = self.stdin.as_mut().filter(|_| can_write) {
            match stdin.write(input) {
                Ok(written) => moved += input.split_off(..written).map_or(0, <[u8]>::len),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => self.stdin = None,
            }
        }
        if has_log {
            let bytes = read(&mut self.stderr, &mut self.buffer)?;
            // This pipe is not enlarged, so a few bytes fill as much of it as many do of the others.
            moved += 16 * bytes.len();
            self.log.take(bytes);
        }
        if has_output {
            let bytes = read(&mut self.stdout, &mut self.buffer)?;
            moved += bytes.len();
            receive(bytes)?;
        }
        if moved > 0 {
            self.context.advance(0)?;
        }
        if (1..READ_BYTES / 4).contains(&moved) && (!input.is_empty() || self.stdin.is_none()) {
            std::thread::sleep(PAUSE);
        }
        self.watch_for_strays(has_output)
    }

    /// Stops waiting for pipes that only a process left in the background keeps open.
    fn watch_for_strays(&mut self, has_output: bool) -> Result<()> {
        self.has_ended()?;
        match &mut self.ended {
            Some((_, last_heard)) if has_output => *last_heard = Instant::now(),
            Some((_, last_heard)) if last_heard.elapsed() > GRACE => {
                self.context.log(format_args!("bucketmill: ended the processes that {} left running", self.label));
                (self.stdin, self.stdout, self.stderr) = (None, None, None);
            }
            _ => {}
        }
        Ok(())
    }
}

/// Reads what is there, and drops the pipe at its end.
fn read<'a>(pipe: &mut Option<impl Read>, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let length = pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(buffer))?;
    pipe.take_if(|_| length == 0);
    Ok(&buffer[..length])
}

/// Shipped files are executable, so that a command can name a script directly.
fn place_file(path: &Path, content: &[u8]) -> io::Result<()> {
    std::fs::write(path, content)?;
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755))
}
