"""`ganfuse export onnx` and `ganfuse export trt`."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[Path, typer.Argument(help="A run folder or a .safetensors model.")]
Out = Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")]
Noise = Annotated[bool, typer.Option("--noise", help="Add a seed input, as in predict --noise.")]
Resize = Annotated[bool, typer.Option(help="Keep the model's resize rule in the graph.")]
Sample = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Inputs of yours for the parity check; repeatable."),
]
Lengths = Annotated[
    str | None, typer.Option(metavar="N|LEAST:USUAL:MOST", help="What the engine takes.")
]


def register(app: typer.Typer) -> None:
    """Add the commands."""
    export = typer.Typer(no_args_is_help=True, help="Write a model for ONNX Runtime or TensorRT.")
    app.add_typer(export, name="export")

    @export.command()
    def onnx(
        model: Model,
        out: Out,
        precision: Annotated[str, typer.Option(metavar="fp32|fp16")] = "fp32",
        noise: Noise = False,
        resize: Resize = True,
        sample: Sample = None,
    ) -> None:
        """Write one self-contained ONNX file, and check it against torch."""
        from ganfuse.export.exporting import export_onnx

        done = export_onnx(
            model, out, precision=precision, noise=noise, resize=resize, samples=sample or ()
        )
        print(f"parity of ONNX Runtime with torch: {done.parity}")
        print(f"wrote {done.path} ({done.precision}, {done.path.stat().st_size / 1e6:.1f} MB)")

    @export.command()
    def trt(
        model: Annotated[Path, typer.Argument(help="A run folder, .safetensors or .onnx file.")],
        out: Out,
        precision: Annotated[
            str | None, typer.Option(metavar="fp16|fp32", help="Default: fp16, or an ONNX file's.")
        ] = None,
        noise: Noise = False,
        resize: Resize = True,
        sample: Sample = None,
        batch: Lengths = None,
        height: Lengths = None,
        width: Lengths = None,
    ) -> None:
        """Build a TensorRT engine, and keep its ONNX file beside it."""
        from ganfuse.export.exporting import export_trt

        done = export_trt(
            model,
            out,
            precision=precision,
            noise=noise,
            resize=resize,
            samples=sample or (),
            batch=batch,
            height=height,
            width=width,
        )
        if done.onnx_parity:
            print(f"parity of ONNX Runtime with torch: {done.onnx_parity}")
        print(f"wrote {done.path} ({done.precision}, {done.library}); keep {done.onnx} beside it")
        print("it takes " + ", ".join(f"{name} {span}" for name, span in done.profile.items()))
        if done.parity:
            print(f"parity of the engine: {done.parity}")
            print(f"latency: {done.latency_ms:.3f} ms (median, at the tuned shape, on the GPU)")
        else:
            print("the engine was built but not run: this machine has no GPU that can load it")
