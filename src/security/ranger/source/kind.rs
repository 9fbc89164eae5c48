//! The four kinds of download: their endpoints, file names and validation.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::super::download::{Roles, ServicePolicies, ServiceTags, UserStore};
use super::super::engine::{Engine, kind_of};

/// The size limit of a download or a file. A larger one is rejected.
pub const BYTES_MAX: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DownloadKind {
    Roles,
    UserStore,
    Policies,
    Tags,
}

pub enum Download {
    Roles(Roles),
    UserStore(UserStore),
    Policies(Box<ServicePolicies>),
    Tags(ServiceTags),
}

impl DownloadKind {
    /// Policies come after the roles and users that they name, and determine whether there are tags.
    pub const ALL: [Self; 4] = [Self::Roles, Self::UserStore, Self::Policies, Self::Tags];

    /// The path before and after where `/secure` goes, and the query parameter for the last known version.
    pub fn endpoint(self) -> [&'static str; 3] {
        match self {
            Self::Roles => ["/service/roles", "/download", "lastKnownRoleVersion"],
            Self::UserStore => ["/service/xusers", "/download", "lastKnownUserStoreVersion"],
            Self::Policies => ["/service/plugins", "/policies/download", "lastKnownVersion"],
            Self::Tags => ["/service/tags", "/download", "lastKnownVersion"],
        }
    }

    /// The service's setting that lists who may download it.
    pub fn allowed_users_key(self) -> &'static str {
        match self {
            Self::Roles | Self::Policies => "policy.download.auth.users",
            Self::UserStore => "userstore.download.auth.users",
            Self::Tags => "tag.download.auth.users",
        }
    }

    /// The file names match those in the cache of Ranger's own plugin.
    pub fn file(self, policies: &Path) -> PathBuf {
        let ending = match self {
            Self::Roles => "_roles.json",
            Self::UserStore => "_userstore.json",
            Self::Policies => return policies.into(),
            Self::Tags => "_tag.json",
        };
        let mut name = policies.file_stem().unwrap_or_default().to_owned();
        name.push(ending);
        policies.with_file_name(name)
    }

    /// Ranger Admin omits empty fields, so only the version distinguishes an empty download from unrelated JSON.
    pub fn parse(self, body: &[u8], service: &str) -> Result<(Download, i64), String> {
        let (download, name, version) = match self {
            Self::Roles => {
                let roles: Roles = json(body)?;
                // Ranger Admin caches the roles of all services together, under the name of the first that asked.
                let version = roles.role_version;
                (Download::Roles(roles), None, version)
            }
            Self::UserStore => {
                let store: UserStore = json(body)?;
                let version = store.user_store_version;
                (Download::UserStore(store), None, version)
            }
            Self::Policies => {
                let policies: ServicePolicies = json(body)?;
                check_policies(&policies)?;
                let (name, version) = (policies.service_name.clone(), policies.policy_version);
                (Download::Policies(policies.into()), name, version)
            }
            Self::Tags => {
                let tags: ServiceTags = json(body)?;
                if tags.is_delta {
                    return Err("it holds changes, and not all tags".into());
                }
                let (name, version) = (tags.service_name.clone(), tags.tag_version);
                (Download::Tags(tags), name, version)
            }
        };
        if let Some(other) = name.filter(|name| name != service) {
            return Err(format!("it is of the service {:?}", &other[..other.floor_char_boundary(100)]));
        }
        Ok((download, version.ok_or_else(|| format!("it has no version of {self}"))?))
    }

    /// The download to use when the source reports none. Policies are never assumed empty.
    pub fn empty(self) -> Option<Download> {
        match self {
            Self::Roles => Some(Download::Roles(Roles::default())),
            Self::UserStore => Some(Download::UserStore(UserStore::default())),
            Self::Policies => None,
            Self::Tags => Some(Download::Tags(ServiceTags::default())),
        }
    }
}

impl fmt::Display for DownloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Roles => "roles",
            Self::UserStore => "users",
            Self::Policies => "policies",
            Self::Tags => "tags",
        })
    }
}

impl Download {
    /// Returns its warnings.
    pub fn apply(self, engine: &mut Engine) -> Vec<String> {
        match self {
            Self::Roles(roles) => engine.set_roles(roles),
            Self::UserStore(store) => engine.set_user_store(store),
            Self::Policies(policies) => return engine.set_policies(&policies),
            Self::Tags(tags) => return engine.set_tags(tags.into()),
        }
        Vec::new()
    }
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err("it is no JSON object".into());
    }
    serde_json::from_slice(body).map_err(|error| format!("{:.200}", error.to_string()))
}

fn check_policies(given: &ServicePolicies) -> Result<(), String> {
    let resources = given.service_def.iter().flat_map(|def| &def.resources);
    if given.service_name.is_none() {
        Err("it has no serviceName".into())
    } else if !given.policy_deltas.is_empty() {
        Err("it holds changes, and not all policies".into())
    } else if resources.map(|resource| kind_of(&resource.name).is_some()).max() == Some(false) {
        Err("its service is not a Kafka".into())
    } else {
        Ok(())
    }
}
