"""A config with the quantisation file beside it, on disk or on Hugging Face."""

from pathlib import Path

from dsv41sim.errors import InputError
from dsv41sim.files import read_json
from dsv41sim.readers.configs.formats import QUANTISED_NAME
from dsv41sim.readers.configs.shape import from_config, stated_quantisation
from dsv41sim.spec.model import Model

# As ModelOpt, GPTQ, AWQ and AutoRound name theirs.
QUANTISATION_FILES = (
    "hf_quant_config.json",
    "quantize_config.json",
    "quant_config.json",
    "quantization_config.json",
)


def read_config(path: str, name: str) -> Model:
    config, file = read_json(path), Path(path)
    wanted = _wanted_files(config) if file.name == "config.json" else ()
    found = next((each for each in map(file.with_name, wanted) if each.exists()), None)
    beside = read_json(found) if found else None
    if found and not (beside and isinstance(beside, dict)):
        raise InputError(f"{found} states no quantisation. Download it again.")
    model = from_config(config, name, beside)
    word = QUANTISED_NAME.search(Path(name.removesuffix("config.json")).name)
    if word and model.expert_dtype == "bf16" and not (found or stated_quantisation(config)):
        raise InputError(
            f"{name} is named {word[0]}, but its config states no quantisation. "
            f"Put the build's own file beside config.json: {', '.join(QUANTISATION_FILES)}."
        )
    return model


def read_hub_config(hub_id: str) -> Model:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    # The hub's client raises its HTTP library's errors as well as its own.
    try:
        path = hf_hub_download(hub_id, "config.json")
    except Exception as error:
        raise InputError(
            f"{hub_id} is no preset or folder, and Hugging Face gave no config.json for it "
            f"({type(error).__name__}). Check the id, set HF_TOKEN if it is gated, or give the file's path."
        ) from None
    config = read_json(path)
    for filename in _wanted_files(config):
        try:
            hf_hub_download(hub_id, filename)  # it lands in the config's folder
            break
        except Exception as error:
            absent = isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError)
            if not absent and not stated_quantisation(config):
                raise InputError(
                    f"Hugging Face did not say whether {hub_id} has {filename} ({type(error).__name__}), "
                    "so its quantisation is unknown. Try again, or give the checkpoint's folder."
                ) from None
    return read_config(path, hub_id)


def _wanted_files(config: object) -> tuple[str, ...]:
    """A config's own quantisation holds, but ModelOpt may leave that of the FP8 original in place."""
    stated = stated_quantisation(config)
    if not stated:
        return QUANTISATION_FILES
    if not isinstance(stated, dict) or stated.keys() & {"quant_algo", "moe_quant_algo", "config_groups"}:
        return ()
    return QUANTISATION_FILES[:1] if stated.get("quant_method") in ("fp8", "modelopt") else ()
