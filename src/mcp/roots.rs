//! Requests the host's roots: the directories that it has open.

use std::path::PathBuf;
use std::time::Duration;

use rmcp::model::{CallToolRequestParams, InputRequest, InputRequiredResult};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleServer};
use tokio::sync::{Mutex, watch};

use super::host;
use super::request_state::{RequestState, RootsState, find_input_response};
use crate::bridge::ProjectContext;

/// The key of `roots/list` in `inputRequests` and `inputResponses`.
const ROOTS_REQUEST_KEY: &str = "roots";

/// The timeout of `roots/list`, indexed by the number of earlier timeouts. The last applies from then on, so that a
/// host that declares roots and never lists them does not delay every call.
const LIST_ROOTS_TIMEOUTS: [Duration; 3] = [Duration::from_secs(5), Duration::from_secs(5), Duration::from_millis(300)];

/// The roots of a host that has sent `initialize`. They are cached until it announces a change.
#[derive(Default)]
pub struct HostRoots {
    /// How many `roots/list` requests have timed out. The mutex is fair, so it also queues the callers.
    timeout_count: Mutex<usize>,
    cached_roots: watch::Sender<CachedRoots>,
}

#[derive(Default)]
struct CachedRoots {
    directories: Vec<PathBuf>,
    is_current: bool,
}

impl HostRoots {
    /// Returns to callers in the order of their arrival, even while a request is pending. Until the host responds,
    /// each caller sends another request, and a response that arrives after its timeout is still cached.
    pub async fn get_directories(&self, peer: &Peer<RoleServer>) -> Vec<PathBuf> {
        let mut timeout_count = self.timeout_count.lock().await;

        if self.is_pending(peer) {
            let mut cache_receiver = self.cached_roots.subscribe();
            let request_task = tokio::spawn(request_roots(peer.clone(), self.cached_roots.clone()));
            let timeout = LIST_ROOTS_TIMEOUTS[(*timeout_count).min(LIST_ROOTS_TIMEOUTS.len() - 1)];
            tokio::select! {
                _ = request_task => {}
                // The host responded to an earlier request.
                _ = cache_receiver.changed() => {}
                () = tokio::time::sleep(timeout) => *timeout_count += 1,
            }
        }

        self.cached_roots.borrow().directories.clone()
    }

    /// Whether the host declared the `roots` capability in `initialize`, and has not yet listed its current roots.
    pub fn is_pending(&self, peer: &Peer<RoleServer>) -> bool {
        !self.cached_roots.borrow().is_current && peer.peer_info().is_some_and(|host| host.capabilities.roots.is_some())
    }

    pub async fn invalidate(&self) {
        *self.timeout_count.lock().await = 0;
        self.cached_roots.send_modify(|cached_roots| cached_roots.is_current = false);
    }
}

/// After an error response the roots stay pending, and the call's result warns of that.
#[expect(deprecated, reason = "revision 2026-07-28 deprecates roots, and hosts still use them")]
async fn request_roots(peer: Peer<RoleServer>, cached_roots: watch::Sender<CachedRoots>) {
    let Ok(response) = peer.list_roots().await else { return };
    let directories = parse_root_uris(response.roots.iter().map(|root| &root.uri));
    cached_roots.send_replace(CachedRoots { directories, is_current: true });
}

/// Whether the host is stateless, declares the `roots` capability, and has roots that would select the project.
pub fn needs_stateless_roots(context: &RequestContext<RoleServer>) -> bool {
    host::is_stateless(context)
        && context.client_capabilities().is_some_and(|capabilities| capabilities.roots.is_some())
        && ProjectContext::get_directory_from_env().is_none()
}

/// Stores in `state` the roots that a stateless host has sent with `request`. Returns the result that asks for them if
/// they have not been requested yet.
///
/// They are requested for each call, because a stateless host cannot announce a change. They are requested only once,
/// so that a host that cannot list them does not loop.
pub fn update_stateless_roots(
    state: &mut RequestState,
    request: &CallToolRequestParams,
) -> Option<InputRequiredResult> {
    if let Some(roots) =
        find_input_response(request, ROOTS_REQUEST_KEY).and_then(|response| response["roots"].as_array())
    {
        let uris = roots.iter().filter_map(|root| root["uri"].as_str()).map(str::to_owned).collect();
        state.roots = RootsState::Listed { uris };
    }
    if state.roots != RootsState::NotRequested {
        return None;
    }

    state.roots = RootsState::Requested;
    Some(state.request_input(ROOTS_REQUEST_KEY, InputRequest::ListRoots(Default::default())))
}

pub fn parse_root_uris<'a>(uris: impl IntoIterator<Item = &'a String>) -> Vec<PathBuf> {
    uris.into_iter().filter_map(|uri| parse_file_uri(uri)).collect()
}

fn parse_file_uri(uri: &str) -> Option<PathBuf> {
    url::Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}
