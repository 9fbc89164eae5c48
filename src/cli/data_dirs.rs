//! Fails startup if the data would be wiped with /tmp, or if existing data would be left behind.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::runtime;
use crate::storage::DIR_IDENTITY;

/// Kafka's default of `log.dirs`, under which an upgraded node may have its data.
const FORMER_DEFAULT: &str = "/tmp/kafka-logs";
/// What systemd's `PrivateTmp` and snapd call the directories that they mount over /tmp and /var/tmp.
const PRIVATE_TMP_NAMES: [&str; 2] = ["/systemd-private-", "/snap-private-tmp/"];

/// Checks the configured directories, without creating anything.
pub fn check(config: &Config) -> Result<(), String> {
    // Without /proc, the direct I/O check fails startup.
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    check_with(config, &String::from_utf8_lossy(&mounts), Path::new(FORMER_DEFAULT))
}

fn check_with(config: &Config, mounts: &str, former_default: &Path) -> Result<(), String> {
    let holds_data = |directory: &Path| directory.join(DIR_IDENTITY).exists();
    let first = &config.log_dirs[0];
    if config.file_omits_log_dirs && holds_data(former_default) && !holds_data(first) {
        let (former, first) = (former_default.display(), first.display());
        return Err(format!(
            "{former} holds a node's data, and the default of log.dirs is now {first}; move the data to a directory \
             that survives a reboot, and name that in log.dirs"
        ));
    }
    let metadata = Some(&config.metadata_log_dir).filter(|directory| !config.log_dirs.contains(directory));
    let log_dirs = config.log_dirs.iter().map(|directory| ("log.dirs", directory));
    for (key, directory) in log_dirs.chain(metadata.map(|directory| ("metadata.log.dir", directory))) {
        let path = resolve(directory);
        let shown = path.display();
        if is_in_private_tmp(&path, mounts) {
            return Err(format!(
                "{shown} is in a private temporary directory (PrivateTmp), which is deleted whenever the service \
                 stops; set {key} to a directory such as /var/lib/ringmill"
            ));
        }
        if runtime::is_in_memory(&path) {
            tracing::warn!("{shown} is on tmpfs, so its data takes memory, and no fsync protects it from a reboot");
        }
        if path.starts_with("/tmp") {
            if key == "log.dirs" && config.file_omits_log_dirs {
                return Err(format!(
                    "by default the data would be stored in {shown}, which the system may empty at any time; set log.dirs"
                ));
            }
            tracing::warn!(
                "{shown} is in /tmp, which the system may empty at any time; to keep the data, change {key}"
            );
        }
    }
    Ok(())
}

/// The absolute path without symbolic links, of a directory that need not exist yet.
fn resolve(directory: &Path) -> PathBuf {
    let absolute = std::path::absolute(directory).unwrap_or_else(|_| directory.into());
    let resolved = absolute.ancestors().find_map(|ancestor| {
        let rest = absolute.strip_prefix(ancestor).ok()?;
        Some(ancestor.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    resolved.unwrap_or(absolute)
}

/// In `mounts`, a line's fourth field is the mounted directory, and its fifth the mount point. Of two mounts at one
/// point, the later is on top.
fn is_in_private_tmp(path: &Path, mounts: &str) -> bool {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next().zip(fields.next())
    });
    let innermost = mounts.filter(|(_, target)| path.starts_with(target)).max_by_key(|(_, target)| target.len());
    innermost.is_some_and(|(source, _)| PRIVATE_TMP_NAMES.iter().any(|name| source.contains(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARED_TMP: &str = "29 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    const PRIVATE_TMP: &str = "29 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
        40 29 8:2 / /tmp rw - ext4 /dev/sda2 rw\n\
        41 40 8:2 /systemd-private-5f-ringmill.service-Xy/tmp /tmp rw - ext4 /dev/sda2 rw\n\
        42 29 8:1 /var/tmp/systemd-private-5f-ringmill.service-Zw/tmp /var/tmp rw - ext4 /dev/sda1 rw\n\
        43 41 8:3 / /tmp/disk rw - xfs /dev/sda3 rw\n";

    fn with(settings: &[&str]) -> Config {
        Config::load(None, &Vec::from_iter(settings.iter().map(ToString::to_string))).unwrap().0
    }

    /// As if a file had left `log.dirs` to its default, and that were `directory`.
    fn with_default(directory: &str) -> Config {
        let mut config = with(&[&format!("log.dirs={directory}")]);
        config.file_omits_log_dirs = true;
        config
    }

    #[test]
    fn data_in_a_private_tmp_is_refused() {
        let check = |settings, mounts| check_with(&with(settings), mounts, Path::new("/nonexistent"));
        assert!(check(&["log.dirs=/tmp/kraft-combined-logs"], PRIVATE_TMP).unwrap_err().contains("set log.dirs"));
        assert!(check(&["log.dirs=/srv/a,/var/tmp/b"], PRIVATE_TMP).unwrap_err().starts_with("/var/tmp/b is in"));
        let metadata = check(&["log.dirs=/srv/a", "metadata.log.dir=/tmp/m"], PRIVATE_TMP);
        assert!(metadata.unwrap_err().contains("set metadata.log.dir"));
        assert_eq!(check(&["log.dirs=/tmp/disk/a,/tmpfiles"], PRIVATE_TMP), Ok(()));
        assert_eq!(check(&["log.dirs=/tmp/kraft-combined-logs"], SHARED_TMP), Ok(()));
    }

    #[test]
    fn a_link_into_a_private_tmp_is_followed() {
        let directory = tempfile::tempdir().unwrap();
        let link = directory.path().join("link");
        std::os::unix::fs::symlink("/var/tmp", &link).unwrap();
        assert_eq!(resolve(&link.join("new/data")), Path::new("/var/tmp/new/data"));
    }

    #[test]
    fn the_default_directory_is_never_in_tmp() {
        let config = with_default("/tmp/work/ringmill-data");
        assert!(check_with(&config, SHARED_TMP, Path::new("/nonexistent")).unwrap_err().starts_with("by default"));
    }

    #[test]
    fn a_node_does_not_start_empty_beside_data_in_the_former_default() {
        let (former, explicit) = (tempfile::tempdir().unwrap(), with(&["log.dirs=/srv/ringmill-data"]));
        let by_default = with_default("/srv/ringmill-data");
        assert_eq!(check_with(&by_default, SHARED_TMP, former.path()), Ok(()));
        fs::write(former.path().join(DIR_IDENTITY), "").unwrap();
        assert!(check_with(&by_default, SHARED_TMP, former.path()).unwrap_err().contains("move the data"));
        assert_eq!(check_with(&explicit, SHARED_TMP, former.path()), Ok(()));
    }
}
