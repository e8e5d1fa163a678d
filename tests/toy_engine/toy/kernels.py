from dsv41sim.engines.kernels import Kernels


def kernels(deployment):
    return Kernels(
        experts="native",
        collective="all_gather",
        dense="fp8",
        prefill_heads=1,
        decode_heads=1,
        prefill_indexer="candidates",
        decode_indexer="candidates",
        shards_indexer=False,
        decoder_rows=deployment.model.sliding_window,
        prompt_graph_tokens=0,
        decoder_graph_tokens=0,
        cp_within_rank=False,
        engram_reads="huge_pages",
        fast_tokeniser=False,
        launch_week=False,
    )
