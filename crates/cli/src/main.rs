//! The one binary: kubeocean's servers.

use std::process::ExitCode;

use clap::Parser;

/// Lends idle Kubernetes capacity to another cluster
#[derive(Debug, Parser)]
#[command(name = "kubeocean", version)]
enum Command {
    /// Run a syncer and a proxier for each ClusterBinding
    Manager(kubeocean_manager::Options),
    /// Show one worker's lent nodes as vnodes, and run their pods
    Syncer(kubeocean_syncer::Options),
    /// Serve the kubelet API of one worker's vnodes
    Proxier(kubeocean_proxier::Options),
    /// Fail if any ClusterBinding exists
    #[command(hide = true)]
    CheckUninstall,
}

// One thread: the servers wait on the network, and more threads would only cost memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Manager(options) => Box::pin(kubeocean_manager::run(options)).await,
        Command::Syncer(options) => Box::pin(kubeocean_syncer::run(options)).await,
        Command::Proxier(options) => Box::pin(kubeocean_proxier::run(options)).await,
        Command::CheckUninstall => kubeocean_manager::uninstall::check().await,
    };
    match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(error) if tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!(error = format!("{error:#}"), "exiting")
        }
        Err(error) => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_go_kubeoceans_spelling_of_flags_works() {
        Command::command().debug_assert();
        let line = "kubeocean syncer --cluster-binding-name=b --leader-elect=false --leader-election-lease-duration=1m30s \
                    --zap-log-level=debug --zap-encoder=console --metrics-bind-address=:9090 --physical-client-qps=50";
        assert!(matches!(Command::try_parse_from(line.split_whitespace()), Ok(Command::Syncer(_))));
    }
}
