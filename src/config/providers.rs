//! `config.providers` (KIP-421): replaces `${provider:path:key}` in values by a variable, a property or a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::{Captures, Regex};

use super::environment::Environment;
use super::properties;
use super::report::ConfigError;
use super::settings::{Settings, items};

const KEY: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";
/// The provider, an optional path, and the key.
const REFERENCE: &str = r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}";

enum Provider {
    /// With `allowlist.pattern`.
    EnvVar(Option<Regex>),
    /// With `allowed.paths`.
    File(Option<Vec<PathBuf>>),
    Directory(Option<Vec<PathBuf>>),
    Unsupported,
}

/// Kafka leaves a reference that it cannot resolve in place, where it could become a password. Here it fails startup,
/// if anything reads that setting. Text that names no declared provider stays as it is.
pub fn resolve(settings: &mut Settings) -> Result<(), ConfigError> {
    let names = settings.take_or(KEY, "")?.value;
    let parameters = settings.take_prefixed(&format!("{KEY}."));
    let mut providers = BTreeMap::new();
    for name in items(&names) {
        let get = |key: &str| parameters.iter().find(|it| it.key == format!("{KEY}.{name}.{key}"));
        let paths = get("param.allowed.paths").map(|it| items(&it.value).map(PathBuf::from).collect());
        let pattern = |text: &str| Regex::new(&format!("^(?:{text})$")).map_err(|error| error.to_string());
        let provider = match get("class").and_then(|class| class.value.strip_prefix(PACKAGE)) {
            Some("EnvVarConfigProvider") => {
                Provider::EnvVar(get("param.allowlist.pattern").map(|it| it.parse(pattern)).transpose()?)
            }
            Some("FileConfigProvider") => Provider::File(paths),
            Some("DirectoryConfigProvider") => Provider::Directory(paths),
            _ => Provider::Unsupported,
        };
        providers.insert(name, provider);
    }
    if providers.is_empty() {
        return Ok(());
    }
    let (reference, environment) = (Regex::new(REFERENCE).expect("it is valid"), settings.environment.clone());
    settings.replace_values(|value| {
        let mut problem = None;
        let replaced = reference.replace_all(value, |parts: &Captures<'_>| {
            let Some(provider) = providers.get(&parts[1]) else { return parts[0].to_owned() };
            let found = provider.get(parts.get(2).map_or("", |path| path.as_str()), &parts[3], &environment);
            found
                .inspect_err(|cause| problem = Some(format!("cannot resolve {}: {cause}", &parts[0])))
                .unwrap_or_default()
        });
        problem.map_or_else(|| Ok(replaced.trim().to_owned()), Err)
    });
    Ok(())
}

impl Provider {
    fn get(&self, path: &str, key: &str, environment: &Environment) -> Result<String, String> {
        match self {
            Self::EnvVar(_) if !path.is_empty() => Err("this provider takes no path".into()),
            Self::EnvVar(Some(allowed)) if !allowed.is_match(key) => Err("allowlist.pattern excludes it".into()),
            Self::EnvVar(_) => environment.get(key).map(Into::into).ok_or_else(|| "the variable is not set".into()),
            Self::File(allowed) => {
                let bytes = std::fs::read(check_path(path, allowed.as_deref())?).map_err(|it| it.to_string())?;
                // The parser's message is dropped, because it may quote a secret.
                let given = properties::parse(&bytes).map_err(|_| "it is not a properties file in UTF-8")?;
                given
                    .into_iter()
                    .rfind(|it| it.key == key)
                    .map(|it| it.value)
                    .ok_or_else(|| "the file lacks the key".into())
            }
            Self::Directory(_) if key.contains('/') => {
                Err("the key must be the name of a file in the directory".into())
            }
            Self::Directory(allowed) => {
                properties::read_text(&check_path(path, allowed.as_deref())?.join(key)).map_err(|it| it.to_string())
            }
            Self::Unsupported => Err(format!(
                "ringmill loads no classes; the provider's class must be EnvVarConfigProvider, FileConfigProvider or \
                 DirectoryConfigProvider, after {PACKAGE}"
            )),
        }
    }
}

fn check_path(path: &str, allowed: Option<&[PathBuf]>) -> Result<PathBuf, String> {
    let real = Path::new(path).canonicalize().map_err(|error| error.to_string())?;
    let holds_it = |allowed: &PathBuf| allowed.canonicalize().is_ok_and(|allowed| real.starts_with(allowed));
    let is_allowed = allowed.is_none_or(|allowed| allowed.is_empty() || allowed.iter().any(holds_it));
    if is_allowed { Ok(real) } else { Err("allowed.paths excludes it".into()) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::config::environment::tests::load_in;

    const PROVIDERS: &str = "config.providers=e,f,d,vault\n\
        config.providers.e.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n\
        config.providers.e.param.allowlist.pattern=MY_.*\n\
        config.providers.f.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
        config.providers.f.param.allowed.paths=<dir>/secrets\n\
        config.providers.d.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n\
        config.providers.vault.class=com.example.Vault\n\
        some.plugin.token=${vault:a:b}\n";

    fn rack(value: &str) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("secrets")).unwrap();
        fs::write(dir.path().join("secrets/file"), "# a comment\nzone=east\nother=sesame\n").unwrap();
        fs::write(dir.path().join("secrets/zone"), "west\n").unwrap();
        let loaded = load_in(dir.path(), &format!("{PROVIDERS}broker.rack={value}"), &["MY_A=${e:MY_A}", "B=sesame"]);
        loaded.map(|(config, _)| config.rack.unwrap())
    }

    #[test]
    fn references_are_replaced_once_by_variables_properties_and_files() {
        assert_eq!(rack("${f:<dir>/secrets/file:zone}-${d:<dir>/secrets:zone}").unwrap(), "east-west");
        assert_eq!(rack("${e:MY_A} ${other:B} ${B}").unwrap(), "${e:MY_A} ${other:B} ${B}");
    }

    #[test]
    fn an_unresolved_reference_fails_startup_if_its_setting_is_read() {
        for (value, cause) in [
            ("${e:MY_B}", "broker.rack (line 9): cannot resolve ${e:MY_B}: the variable is not set"),
            ("${e:B}", "allowlist.pattern"),
            ("${f:<dir>/secrets/file:absent}", "lacks the key"),
            ("${f:<dir>/secrets/../server.properties:broker.rack}", "allowed.paths"),
            ("${d:<dir>:secrets/zone}", "a file in the directory"),
            ("${d:<dir>:absent}", "No such file"),
            ("${vault:a:b}", "loads no classes"),
        ] {
            let error = rack(value).unwrap_err();
            assert!(error.contains(cause) && !error.contains("sesame"), "{value}: {error}");
        }
    }
}
