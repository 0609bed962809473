//! Which requests the proxy knows. What goes on to the server is built anew from what was understood here.

use axum::extract::Query;
use axum::http::{HeaderMap, Method, Uri, header};
use percent_encoding::percent_decode_str;

use crate::cluster::kinds::{api_path, escape};
use crate::names::is_dns_label;

const READ_PARAMETERS: &[&str] = &["labelSelector", "fieldSelector", "limit", "continue", "resourceVersion", "hash"];
const WRITE_PARAMETERS: &[&str] = &["fieldManager", "fieldValidation", "force"];
/// Where a resource's name would be, these are an old form of a verb, or a subresource of a Namespace.
const NO_RESOURCES: &[&str] = &["watch", "proxy", "status", "finalize"];

#[derive(Debug, PartialEq)]
pub enum Call {
    /// The server's version, kinds or schemas, at this path.
    Discovery(String),
    Read(Resource),
    Write(Resource),
    Delete(Resource),
}

/// An object, or with no name a collection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    pub api_version: String,
    pub namespace: String,
    pub plural: String,
    pub name: String,
}

pub type Parameters = Vec<(String, String)>;

/// `None` for all that is not known to be harmless as a read or as a dry run.
pub fn understand(method: &Method, uri: &Uri, headers: &HeaderMap) -> Option<(Call, Parameters)> {
    let Query(mut parameters) = Query::<Parameters>::try_from_uri(uri).ok()?;
    if headers.contains_key(header::UPGRADE) || parameters.iter().any(|(name, _)| name == "watch") {
        return None;
    }
    let call = match (method, Resource::at(uri.path())) {
        (&Method::GET, Some(resource)) => Call::Read(resource),
        (&Method::GET, None) => Call::Discovery(discovery_path(uri.path())?),
        (&Method::POST, Some(resource)) if resource.name.is_empty() => Call::Write(resource),
        (&Method::PUT | &Method::PATCH, Some(resource)) if !resource.name.is_empty() => Call::Write(resource),
        (&Method::DELETE, Some(resource)) if !resource.name.is_empty() => Call::Delete(resource),
        _ => return None,
    };
    let known = if method == Method::GET { READ_PARAMETERS } else { WRITE_PARAMETERS };
    parameters.retain(|(name, _)| known.contains(&name.as_str()));
    Some((call, parameters))
}

impl Resource {
    /// `None` for a subresource: `exec` and `proxy` act on a mere GET.
    pub fn at(path: &str) -> Option<Self> {
        let segments = segments(path)?;
        let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
        let (api_version, rest) = match segments.as_slice() {
            ["api", "v1", rest @ ..] => ("v1".to_owned(), rest),
            ["apis", group, version, rest @ ..] if group.split('.').all(is_dns_label) && is_dns_label(version) => {
                (format!("{group}/{version}"), rest)
            }
            _ => return None,
        };
        let (namespace, plural, name) = match *rest {
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            _ => return None,
        };
        let [namespace, plural, name] = [namespace, plural, name].map(str::to_owned);
        let is_resource = is_dns_label(&plural) && !NO_RESOURCES.contains(&plural.as_str());
        is_resource.then_some(Self { api_version, namespace, plural, name })
    }

    pub fn path(&self) -> String {
        api_path(&self.api_version, &self.plural, &self.namespace, &self.name)
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is_of_secrets(&self) -> bool {
        self.api_version == "v1" && self.plural == "secrets"
    }

    /// The version does not matter, and what `extensions` serves is also served by another group.
    pub fn is_same_object(&self, other: &Self) -> bool {
        let is_same_group = self.group() == other.group() || [self.group(), other.group()].contains(&"extensions");
        is_same_group && (&self.plural, &self.namespace, &self.name) == (&other.plural, &other.namespace, &other.name)
    }
}

fn discovery_path(path: &str) -> Option<String> {
    let segments = segments(path)?;
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let is_known = matches!(
        segments.as_slice(),
        ["version" | "api" | "apis"] | ["api", "v1"] | ["apis", _] | ["apis", _, _] | ["openapi", "v2" | "v3", ..]
    );
    is_known.then(|| segments.iter().flat_map(|segment| ["/".to_owned(), escape(segment)]).collect())
}

/// Decoded. `None` if a server could split or resolve the path in another way.
fn segments(path: &str) -> Option<Vec<String>> {
    let mut segments = Vec::new();
    for segment in path.strip_prefix('/')?.split('/') {
        let segment = percent_decode_str(segment).decode_utf8().ok()?;
        if ["", ".", ".."].contains(&&*segment) || segment.contains(['/', '%']) {
            return None;
        }
        segments.push(segment.into_owned());
    }
    Some(segments)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn call(method: &Method, uri: &str) -> Option<(Call, Parameters)> {
        understand(method, &uri.parse().ok()?, &HeaderMap::new())
    }

    #[test]
    fn keeps_only_the_parameters_that_it_knows() {
        let uri = "/api/v1/namespaces/a/secrets/b?dryRun=&fieldManager=helm&labelSelector=a%3Db";
        assert_eq!(call(&Method::PATCH, uri).unwrap().1, [("fieldManager".into(), "helm".into())]);
        assert_eq!(call(&Method::GET, uri).unwrap().1, [("labelSelector".into(), "a=b".into())]);
    }

    #[test]
    fn refuses_every_other_method() {
        for method in [Method::HEAD, Method::OPTIONS, Method::TRACE, Method::CONNECT] {
            assert_eq!(call(&method, "/api/v1/namespaces/a"), None, "{method}");
        }
    }

    #[test]
    fn refuses_subresources_however_they_are_spelled() {
        for uri in [
            "/api/v1/namespaces/a/pods/b/exec",
            "/api/v1/namespaces/a/pods/b%2Fexec",
            "/api/v1/namespaces/a/pods/b%252Fexec",
            "/api/v1/namespaces/a/finalize",
            "/api/v1/nodes/a/proxy",
            "/api/v1/proxy/nodes",
            "/api/v1/pods?watch=1",
            "/openapi/v3/../../api/v1/nodes/a/proxy",
            "/logs",
        ] {
            for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
                assert_eq!(call(&method, uri), None, "{method} {uri}");
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn the_path_that_goes_on_means_what_was_understood(
            path in "(/api/v1|/apis/a/v1)(/(namespaces|pods|a|a:b|\\.\\.|%2F|%3F|%23|%25|)){0,5}"
        ) {
            if let Some(resource) = Resource::at(&path) {
                let rebuilt = resource.path();
                prop_assert!(!rebuilt.contains(['?', '#']));
                prop_assert_eq!(Resource::at(&rebuilt), Some(resource));
            }
        }
    }
}
