//! Which names of a share a cell may see, and the list for the default root.
//!
//! The default root is the host's own `/`, seen through [`SYSTEM`]. The monitor checks each name
//! as the cell asks for it, so a long list costs a start nothing. It is a list of what is allowed:
//! whatever else a host keeps in `/etc` stays hidden. And of what it allows, a cell can read only
//! what every user of the host can, as software keeps keys and tokens beneath `/usr` too.

use rustix::fs::FileType;

/// What is visible beneath a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    /// Everything.
    All,
    /// What the first rule that matches a name gives it. Without one, the name is hidden.
    Only(&'static [Rule]),
    /// Nothing: a directory is empty, and a file can't be read.
    Private,
}

/// Names, separated by spaces, of which each may end in `*`; and their view, unless hidden.
type Rule = (&'static str, Option<View>);

impl View {
    /// The view beneath `name`, or `None` if that is hidden.
    pub fn child(self, name: &[u8]) -> Option<View> {
        let rules = match self {
            Self::All => return Some(self),
            Self::Only(rules) => rules,
            Self::Private => return None,
        };
        let matches = |pattern: &str| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix.as_bytes()),
            None => name == pattern.as_bytes(),
        };
        let rule = rules.iter().find(|rule| rule.0.split(' ').any(matches))?;
        rule.1
    }

    /// The names in its rules, whether they show or hide.
    pub fn patterns(self) -> impl Iterator<Item = &'static str> {
        let rules = match self {
            Self::Only(rules) => rules,
            Self::All | Self::Private => &[],
        };
        rules.iter().flat_map(|rule| rule.0.split(' '))
    }

    /// Whether a share with this view withholds the contents of a file with this mode.
    pub fn withholds(self, mode: u32) -> bool {
        let needed = match FileType::from_raw_mode(mode) {
            FileType::Directory => libc::S_IROTH | libc::S_IXOTH,
            _ => libc::S_IROTH,
        };
        self != Self::All && mode & needed != needed
    }
}

const SHOWN: Option<View> = Some(View::All);
const HIDDEN: Option<View> = None;

const fn only(rules: &'static [Rule]) -> Option<View> {
    Some(View::Only(rules))
}

/// The host's system software.
pub const SYSTEM: View = View::Only(&[
    ("usr", only(USR)),
    ("bin sbin lib lib32 lib64 libx32 libexec", SHOWN),
    ("etc", only(ETC)),
]);

/// Software that is installed under a prefix keeps its settings, such as `npmrc`, in its `etc`.
const USR: &[Rule] = &[
    ("etc", only(ETC)),
    ("local", only(&[("etc", only(ETC)), ("*", SHOWN)])),
    ("*", SHOWN),
];

/// Nothing here is a place for a password, a token or a key. That rules out the settings of
/// package managers and of git, and `profile.d` and `environment`, where proxies are named.
const ETC: &[Rule] = &[
    // Finding programs and libraries.
    (
        "alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-*",
        SHOWN,
    ),
    // Certificates.
    ("ssl", only(TLS)),
    ("pki", only(&[("tls", only(TLS)), ("ca-trust java", SHOWN)])),
    (
        "ca-certificates ca-certificates.conf crypto-policies",
        SHOWN,
    ),
    // What system this is, and where.
    (
        "os-release lsb-release debian_version redhat-release",
        SHOWN,
    ),
    ("localtime timezone locale.alias", SHOWN),
    // Tables.
    ("protocols services rpc gai.conf host.conf netconfig", SHOWN),
    (
        "mime.types magic magic.mime terminfo fonts papersize xattr.conf",
        SHOWN,
    ),
    // Shells, editors and manuals.
    ("profile bash.bashrc bashrc inputrc shells", SHOWN),
    ("vim vimrc nanorc manpath.config groff", SHOWN),
    // Languages and their tools.
    ("python2* python3* pypy3* R", SHOWN),
    ("java java-*", only(JAVA)),
    ("maven", only(&[("m2.conf logging", SHOWN)])),
    ("dpkg", SHOWN),
];

const TLS: &[Rule] = &[("certs cert.pem ca-bundle.pem openssl.cnf", SHOWN)];

/// `management` has the passwords for remote monitoring, and `net.properties` names proxies.
const JAVA: &[Rule] = &[("management net.properties", HIDDEN), ("*", SHOWN)];

#[cfg(test)]
mod tests {
    use super::*;

    fn shows(path: &str) -> bool {
        let mut names = path.split('/');
        let view = names.try_fold(SYSTEM, |view, name| view.child(name.as_bytes()));
        view.is_some()
    }

    #[test]
    fn system_software_is_shown() {
        let paths = "usr/bin/env usr/local/bin/x lib64/ld.so etc/ld.so.cache etc/ssl/certs/a.pem \
                     etc/python3.11/sitecustomize.py etc/java-17-openjdk/security/java.security";
        for path in paths.split(' ') {
            assert!(shows(path), "{path}");
        }
    }

    #[test]
    fn homes_and_secrets_are_not() {
        let paths = "root home var proc library .. etc/.. etc/shadow etc/ssh etc/ssl/private \
                     etc/pki/tls/private etc/pip.conf etc/npmrc etc/gitconfig etc/apt \
                     etc/profile.d etc/environment etc/maven/settings.xml usr/etc/npmrc \
                     usr/local/etc/npmrc etc/java-17-openjdk/management";
        for path in paths.split(' ') {
            assert!(!shows(path), "{path}");
        }
    }
}
