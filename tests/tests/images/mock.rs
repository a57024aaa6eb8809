//! A registry on loopback that does what `docker-registry` can't be made to: it hands out tokens
//! and redirects blobs, as public registries do, and it stalls, hangs up or lies on demand.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use paracell_fixture::Fixture;

use crate::Home;

/// What becomes of the last layer.
#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    Honest,
    /// Half is sent, and the rest once the mood has changed.
    Stalling,
    HangingUp,
    Corrupting,
    /// Every request fails, with a message that is unfit for a terminal.
    Failing,
}

pub struct Mock {
    pub host: String,
    pub mood: Mutex<Mood>,
    /// How often the last layer has been asked for.
    pub downloads: Mutex<usize>,
    blobs: PathBuf,
    manifest: String,
    last_layer: String,
}

impl Mock {
    pub fn start(home: &Home, image: &Fixture, mood: Mood) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let descriptor = image.write_blobs(home.path("mock").as_ref());
        let mock = Arc::new(Self {
            host: listener.local_addr().unwrap().to_string(),
            mood: mood.into(),
            downloads: 0.into(),
            blobs: home.path("mock/blobs/sha256").into(),
            manifest: descriptor["digest"].as_str().unwrap()[7..].into(),
            last_layer: paracell_fixture::digest(image.blobs.last().unwrap()),
        });
        let server = mock.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(&stream));
            }
        });
        mock
    }

    pub fn name(&self) -> String {
        format!("{}/app", self.host)
    }

    fn mood(&self) -> Mood {
        *self.mood.lock().unwrap()
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        if reader.fill_buf()?.first() != Some(&b'G') {
            return Ok(());
        }
        let lines = reader.lines().map_while(Result::ok);
        let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let path = request[0].split(' ').nth(1).unwrap();
        let (host, hex) = (&self.host, path.rsplit([':', '/']).next().unwrap());
        let (head, mut body) = match path {
            _ if self.mood() == Mood::Failing => ("503 No".into(), b"try\n\x1b[2Jlater".into()),
            _ if path.starts_with("/token?") => ("200 OK".into(), br#"{"token":"t"}"#.into()),
            _ if path.starts_with("/store/") => ("200 OK".into(), fs::read(self.blobs.join(hex))?),
            _ if !request.iter().any(|line| line.ends_with(": Bearer t")) => {
                let challenge = format!(r#"Bearer realm="http://{host}/token",service="mock""#);
                (format!("401 No\r\nWWW-Authenticate: {challenge}"), vec![])
            }
            _ if path.contains("/blobs/") => (format!("307 Go\r\nLocation: /store/{hex}"), vec![]),
            _ => ("200 OK".into(), fs::read(self.blobs.join(&self.manifest))?),
        };
        let len = body.len();
        write!(
            stream,
            "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n"
        )?;
        stream.write_all(&body[..len / 2])?;
        if path == format!("/store/{}", &self.last_layer[7..]) {
            *self.downloads.lock().unwrap() += 1;
            while self.mood() == Mood::Stalling {
                thread::sleep(std::time::Duration::from_millis(10));
            }
            match self.mood() {
                Mood::HangingUp => return Ok(()),
                Mood::Corrupting => body[len / 2] ^= 1,
                _ => {}
            }
        }
        stream.write_all(&body[len / 2..])
    }
}
