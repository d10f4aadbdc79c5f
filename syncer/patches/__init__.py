"""How one patch bears on another, judged by lines. It knows nothing of forks or upstreams."""
