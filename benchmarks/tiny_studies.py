"""Print the replay and candidate studies on the small model.

Run: python benchmarks/tiny_studies.py
"""

from dsv41sim.readers.config import load_model
from dsv41sim.report.view import Table, as_text
from dsv41sim.tiny import studies
from dsv41sim.tiny.shapes import small

if __name__ == "__main__":
    model = small(load_model())
    found = {
        "Decoder replay": studies.decoder_replay_error(model, replays=[1, 4, 7, 13, 19, 25]),
        "Encoder replay": studies.encoder_replay_error(model, hits=[32, 48, 60], replays=[0, 7, 14, 28]),
        "Candidate recall": studies.candidate_recall(model, pools=[4, 8, 16, 32, 64]),
    }
    tables = [
        Table(list(rows[0]), [[round(value, 4) for value in row.values()] for row in rows], title)
        for title, rows in found.items()
    ]
    print(as_text(["Random weights: these show the mechanisms, not the real model's quality.", *tables]))
